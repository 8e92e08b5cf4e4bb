"""`edgefed-agent predict`."""

import sys
from pathlib import Path

import click

from edgefed_agent.cli.flags import state_dir_option
from edgefed_common.commands import check_option


@click.command()
@click.argument("file", type=click.Path(allow_dash=True))
@check_option
@state_dir_option
def predict(file: str, check: bool, state_dir: Path | None) -> None:
    """Classify FILE's rows with the last model received. Needs no server.

    Prints CSV: prediction,confidence, one line a row. With - for FILE, it answers each line of
    standard input as it comes.
    """
    from msgspec.structs import replace

    from edgefed_agent.home import state_folder
    from edgefed_agent.state import AgentState
    from edgefed_common.answers import write_answers
    from edgefed_common.prediction import Predictor

    state = AgentState(state_folder(state_dir))
    model = state.model()
    # This device's --missing has had its say in the model, whose markers are the fleet's.
    options = replace(state.joined().config.data.options, missing=())
    predictor = Predictor(model.tflite, model.schema, options, check=check)
    write_answers(lambda: predictor, file, sys.stdout)
