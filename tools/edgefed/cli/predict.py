"""`edgefed predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgefed_common.data_flags import data_flags

if TYPE_CHECKING:
    from edgefed_common.data import DataOptions
    from edgefed_common.toolchain import Precision


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--precision",
    type=click.Choice(["float32", "float16", "int8"]),
    default="float32",
    show_default=True,
)
@data_flags
def predict(run: Path, file: Path, precision: "Precision", options: "DataOptions") -> None:
    """Classify FILE's rows with RUN's model. Prints CSV: prediction,confidence."""
    from edgefed_common.prediction import write_predictions
    from edgefed_server.run_folder import RunFolder

    folder = RunFolder(run)
    write_predictions(folder.model(precision), folder.schema(), file, options, sys.stdout)
