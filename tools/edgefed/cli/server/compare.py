"""`edgefed server compare`."""

from pathlib import Path
from typing import Any

import click

from edgefed.cli.server import state_dir_option
from edgefed.figures import show
from edgefed_common.commands import json_option
from edgefed_common.settings import absolute_paths


@click.command()
@click.option("--model", metavar="NAME|FILE", help="The model.  [default: bean-cnn]")
@click.option("--batch-size", metavar="N", help="Rows in a training step.  [default: 32]")
@click.option("--optimizer", metavar="NAME", help="sgd, momentum or adam.  [default: sgd]")
@click.option("--dataset", metavar="NAME", help="Which of the devices' named data sets to use.")
@click.option("--devices", metavar="NAME,NAME", help="These devices only.")
@click.option("--min-clients", metavar="N", help="Devices that must be there to start.")
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Where the figures go. Give the same folder again to add another model.",
)
@json_option
@state_dir_option
def compare(out: Path, as_json: bool, state_dir: Path | None, **flags: Any) -> None:
    """Time a minibatch on every device, and draw time and energy by device type."""
    from edgefed.cli.server.live_run import submit_and_follow
    from edgefed.progress import Progress
    from edgefed_common.files import write_atomically
    from edgefed_common.settings import parse_settings
    from edgefed_common.step_cost import PHASES
    from edgefed_server.comparison.folder import ComparisonFolder
    from edgefed_server.comparison.groups import by_workload
    from edgefed_server.comparison.picture import draw_comparison
    from edgefed_server.daemon.jobs import Job

    given = {name: value for name, value in flags.items() if value is not None}
    settings = parse_settings(absolute_paths(given, Path()))
    folder = ComparisonFolder(out.absolute())
    folder.check_usable()
    job = Job(kind="compare", settings=settings, out=str(folder.path))
    submit_and_follow(state_dir, job, Progress())

    workloads = by_workload(folder.costs())
    write_atomically(folder.picture, draw_comparison(workloads))
    tables = {
        workload: [
            {
                "device_type": group.device_type,
                "devices": group.devices,
                **{f"{phase}_ms": group.phase_ms.get(phase) for phase in PHASES},
                "minibatch_ms": group.minibatch_ms,
                "ram_mb": group.ram_mb,
                "samples_per_second_per_watt": group.samples_per_second_per_watt,
                "energy_estimated": group.energy_estimated,
            }
            for group in groups
        ]
        for workload, groups in workloads.items()
    }
    show({**tables, "picture": str(folder.picture)}, as_json)
