"""`edgefed simulate` and `edgefed demo`."""

import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed.cli.training_flags import training_flags
from edgefed_common.data_flags import data_flags

if TYPE_CHECKING:
    from edgefed_common.data import DataOptions
    from edgefed_common.messages import EngineName

_overwrite = click.option("--overwrite", is_flag=True, help="Replace a run that is in the folder.")


@click.command()
@click.option("--data", required=True, metavar="NAME|FILE", help="A file, or a named data set.")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="RUN", help="The run folder."
)
@_overwrite
@click.option(
    "--clients", type=int, metavar="N", help="[default: 10, or one for each value, file or folder]"
)
@click.option(
    "--partition",
    default="iid",
    show_default=True,
    metavar="HOW",
    help="iid, dirichlet:ALPHA, classes:K, column:COL, file or folder.",
)
@click.option(
    "--test-by",
    metavar="COL|file|folder",
    help="Test on a fifth of its values, whole: on new people or machines.",
)
@click.option(
    "--engine", type=click.Choice(["litert", "keras"]), default="litert", show_default=True
)
@click.option(
    "--backend",
    type=click.Choice(["in-process", "ray"]),
    default="in-process",
    show_default=True,
    help="Ray is Flower's simulation engine, for a cluster.",
)
@data_flags
@training_flags
def simulate(
    data: str,
    out: Path,
    overwrite: bool,
    clients: int | None,
    partition: str,
    test_by: str | None,
    engine: "EngineName",
    backend: str,
    options: "DataOptions",
    values: dict[str, Any],
) -> None:
    """Divide a data set among simulated clients, and train a model on them."""
    from edgefed import datasets
    from edgefed.progress import Progress
    from edgefed.simulation.in_process import simulate_in_process
    from edgefed.simulation.scenario import Scenario, settings_for, use_for
    from edgefed_server.run_folder import RunFolder

    folder = RunFolder(out)
    folder.check_free(overwrite)
    table = datasets.load(data, options, *use_for(values, partition, test_by))
    settings = settings_for(table, values)
    table.log_quotes()
    scenario = Scenario.divide(table, partition, clients, settings, options, test_by)
    arguments = (scenario, settings, folder, Progress(), _stop_on_signal(), engine)
    if backend == "ray":
        from edgefed.simulation.on_ray import simulate_on_ray

        summary = simulate_on_ray(*arguments)
    else:
        summary = simulate_in_process(*arguments)
    sys.exit(summary.status == "aborted")


@click.command()
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="The run folder.  [default: runs/demo, then runs/demo-2, ...]",
)
@_overwrite
@click.option("--fleet", is_flag=True, help="Use a real server, agents and a host ESP32 device.")
@click.pass_context
def demo(context: click.Context, out: Path | None, overwrite: bool, fleet: bool) -> None:
    """Train the Dry Bean CNN on ten simulated clients, with the default settings."""
    from edgefed import datasets
    from edgefed_server.run_folder import RunFolder

    out = out or _unused(Path("runs/demo"))
    RunFolder(out).check_free(overwrite)
    data = "dry-bean"
    try:
        datasets.load(data)
    except datasets.UnavailableError as error:
        click.echo(
            f"note: {error}\nnote: using scikit-learn's handwritten digits instead", err=True
        )
        data = "digits"
    if fleet:
        from edgefed.fleet_demo import run_fleet_demo

        run_fleet_demo(out, data, overwrite)
    else:
        context.invoke(simulate, data=data, out=out, overwrite=overwrite)


def _unused(folder: Path) -> Path:
    candidate, number = folder, 1
    while candidate.exists():
        number += 1
        candidate = folder.with_name(f"{folder.name}-{number}")
    return candidate


def _stop_on_signal() -> threading.Event:
    """The first Ctrl-C ends the training session in good order, and a second ends the program."""
    stop = threading.Event()

    def handle(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    signal.signal(signal.SIGINT, handle)
    signal.signal(signal.SIGTERM, handle)
    return stop
