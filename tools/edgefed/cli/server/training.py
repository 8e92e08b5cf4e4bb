"""`edgefed server train`, `resume` and `stop`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed.cli.server import state_dir_option
from edgefed.cli.server.times import Duration, span
from edgefed.cli.training_flags import fleet_flags, training_flags
from edgefed_common.data_flags import data_flags
from edgefed_common.errors import InputError

if TYPE_CHECKING:
    from edgefed_common.data import DataOptions
    from edgefed_server.daemon.jobs import Job
    from edgefed_server.state import ServerState
    from edgefed_server.status import RunStatus

_FOLDER = click.Path(path_type=Path)


@click.command()
@click.option(
    "--out", type=_FOLDER, metavar="RUN", help="The run folder. With --every, where dated ones go."
)
@click.option("--overwrite", is_flag=True, help="Replace a run that is in the folder.")
@click.option("--name", metavar="MODEL", help="Publish the result under this name.")
@click.option(
    "--publish-every",
    type=click.IntRange(0, 1_000_000),
    default=0,
    metavar="N",
    help="Also publish every Nth round.",
)
@click.option("--new-schema", is_flag=True, help="Allow other features than the name has had.")
@click.option("--every", type=Duration(), help="Store a schedule, such as 24h, and return.")
@fleet_flags
@training_flags
@data_flags
@state_dir_option
def train(
    out: Path | None,
    every: float | None,
    values: dict[str, Any],
    options: "DataOptions",
    state_dir: Path | None,
    **publishing: Any,
) -> None:
    """Train on the fleet.

    --label and the flags after it say how the server reads --test-data and --public-data.
    Each agent has its own for its own data.
    """
    from edgefed.cli.server.live_run import submit_and_follow
    from edgefed.progress import Progress
    from edgefed_common.settings import parse_settings
    from edgefed_models.catalogue import check_model
    from edgefed_server.daemon.jobs import Job
    from edgefed_server.fleet.enrolment import check_joined
    from edgefed_server.registry.catalog import check_name
    from edgefed_server.state import ServerState

    name = publishing["name"]
    if name is not None:
        check_name(name)
    elif every or publishing["publish_every"] or publishing["new_schema"]:
        raise click.UsageError("--every, --publish-every and --new-schema need --name MODEL")
    if out is None and every is None:
        raise click.UsageError("Missing option '--out'.")
    settings, state = parse_settings(values), ServerState.open(state_dir)
    check_model(settings.model)
    check_joined(state.store, settings.devices)
    folder = (out or state.runs_folder / name).resolve()
    job = Job(settings=settings, options=options, out=str(folder), **publishing)
    if every is None:
        _exit_as(submit_and_follow(state_dir, job, Progress()))
    else:
        _schedule(state, job, every)


def _schedule(state: "ServerState", job: "Job", every_s: float) -> None:
    from edgefed_server.daemon.client import Admin
    from edgefed_server.daemon.jobs import Schedule

    if job.new_schema:
        raise InputError(
            "a schedule keeps its model's features: train once with --new-schema first"
        )
    replaced = Admin(state).schedule(Schedule(job, every_s))
    click.echo(f"{job.name} is trained now, and then every {span(every_s)}, into {job.out}")
    notes = ["This replaces its earlier schedule."] if replaced else []
    notes.append("Each run starts from the live model, if there is one.")
    if job.settings.private:
        notes.append(
            "Each spends its privacy budget anew: `edgefed server devices` shows the totals."
        )
    click.echo(" ".join([*notes, "`edgefed server status` shows how they go."]), err=True)


@click.command()
@click.argument("run", type=_FOLDER)
@state_dir_option
def resume(run: Path, state_dir: Path | None) -> None:
    """Go on with an interrupted training session, or follow one that is under way."""
    from edgefed.cli.server.live_run import follow
    from edgefed.progress import Progress
    from edgefed_server.daemon.client import Admin
    from edgefed_server.events import Finished
    from edgefed_server.run_folder import RunFolder
    from edgefed_server.state import ServerState

    admin = Admin(ServerState.open(state_dir))
    if going_on := admin.resume(run):
        _exit_as(follow(admin, going_on, Progress()))
    summary = RunFolder(run).summary()
    click.echo("This run has already finished.", err=True)
    Progress()(Finished(summary, str(run)))
    sys.exit(summary.status == "aborted")


@click.command()
@click.argument("run", type=_FOLDER, required=False)
@state_dir_option
def stop(run: Path | None, state_dir: Path | None) -> None:
    """End the running training session, keeping its best model. `resume` can go on with it.

    With a RUN folder, end that one, or take it off the queue. The server itself keeps running.
    """
    from edgefed.cli.server.listings import outcome
    from edgefed_server.daemon.client import Admin
    from edgefed_server.state import ServerState

    admin = Admin(ServerState.open(state_dir))
    if stopping := admin.stop(run):
        click.echo(f"{stopping.folder}: {outcome(admin.follow(stopping))}")
    elif run:
        raise InputError(
            f"{run} is neither running nor queued; `edgefed server status` lists those"
        )
    else:
        click.echo("No training session is in progress")


def _exit_as(run: "RunStatus") -> None:
    """A gate that holds a model back has done its job, so that is for `status` to fail on."""
    if run.held_back:
        click.echo(f"NOT PUBLISHED: it was held back from {run.name}: {run.held_back}", err=True)
    sys.exit(run.state == "aborted")
