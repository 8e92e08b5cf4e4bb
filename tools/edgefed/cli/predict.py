"""`edgefed predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgefed_common.commands import baseline_option, check_option
from edgefed_common.data_flags import data_flags

if TYPE_CHECKING:
    from edgefed_common.data import DataOptions
    from edgefed_common.toolchain import Precision


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.argument("file", type=click.Path(allow_dash=True))
@click.option(
    "--precision",
    type=click.Choice(["float32", "float16", "int8"]),
    default="float32",
    show_default=True,
)
@check_option
@baseline_option
@data_flags
def predict(
    run: Path,
    file: str,
    precision: "Precision",
    check: bool,
    baseline: str | None,
    options: "DataOptions",
) -> None:
    """Answer FILE's rows with RUN's model.

    Prints CSV: prediction,confidence for classes, value for a quantity, or row,score,anomaly. A
    model with a window puts row first.

    With - for FILE, it answers each line of standard input as it comes.
    """
    from edgefed_common.answers import write_answers
    from edgefed_common.prediction import Predictor
    from edgefed_server.run_folder import RunFolder

    folder = RunFolder(run)
    predictor = Predictor(folder.model(precision), folder.schema(), options, check=check)
    if baseline:
        predictor.learn(baseline)
    write_answers(lambda: predictor, file, sys.stdout)
