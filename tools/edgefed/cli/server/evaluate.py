"""`edgefed server evaluate`."""

from pathlib import Path
from typing import Any

import click

from edgefed.cli.server import state_dir_option
from edgefed.cli.server.times import Duration, span
from edgefed_common.commands import echo_json, json_option


@click.command()
@click.argument("model")
@click.option(
    "--rows",
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="At most this many of each device's newest rows.  [default: 5000]",
)
@click.option("--every", type=Duration(), help="Store a schedule, such as 6h, and return.")
@click.option("--devices", metavar="NAME,NAME", help="These devices only.")
@click.option("--dataset", metavar="NAME", help="A named data set.  [default: the model's]")
@click.option("--timeout", "round_timeout_s", metavar="S", help="The deadline.  [default: 300]")
@click.option(
    "--allow-unprotected-statistics",
    is_flag=True,
    help="Take scores and statistics from the devices, though the model is private.",
)
@json_option
@state_dir_option
def evaluate(
    model: str,
    rows: int | None,
    every: float | None,
    as_json: bool,
    state_dir: Path | None,
    **flags: Any,
) -> None:
    """Score MODEL's live version on every agent's newest rows, and report drift.

    Nothing is trained. `status`, the metrics and the dashboard show the latest result.
    """
    from edgefed.cli.server.listings import evaluation_text
    from edgefed.cli.server.live_run import submit_and_follow
    from edgefed_common.settings import parse_settings
    from edgefed_server.daemon.client import Admin
    from edgefed_server.daemon.jobs import NEWEST_ROWS, Job, Schedule
    from edgefed_server.evaluations import read_evaluation
    from edgefed_server.fleet.enrolment import check_joined
    from edgefed_server.registry.catalog import Catalog
    from edgefed_server.state import ServerState

    if every and as_json:
        raise click.UsageError("--every prints no result; use `status --json` for that")
    settings = parse_settings({name: value for name, value in flags.items() if value is not None})
    state = ServerState.open(state_dir)
    Catalog(state.models_folder).known(model)
    check_joined(state.store, settings.devices)
    folder = state.evaluations_folder / model
    job = Job(
        kind="evaluate", settings=settings, out=str(folder), name=model, rows=rows or NEWEST_ROWS
    )
    if every:
        replaced = Admin(state).schedule(Schedule(job, every))
        click.echo(f"{model} is evaluated now, and then every {span(every)}")
        earlier = "This replaces its earlier schedule of evaluations. " * replaced
        click.echo(f"{earlier}`edgefed server status` shows the latest.", err=True)
        return
    submit_and_follow(state_dir, job, lambda event: None)
    if as_json:
        echo_json(read_evaluation(folder))
    else:
        click.echo(evaluation_text(read_evaluation(folder)))
