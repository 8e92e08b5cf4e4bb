"""`edgefed-agent predict`."""

import sys
from pathlib import Path

import click

from edgefed_agent.cli.flags import state_dir_option


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@state_dir_option
def predict(file: Path, state_dir: Path | None) -> None:
    """Classify FILE's rows with the last model received. Needs no server.

    Prints CSV: prediction,confidence, one line a row.
    """
    from msgspec.structs import replace

    from edgefed_agent.home import state_folder
    from edgefed_agent.state import AgentState
    from edgefed_common.prediction import write_predictions

    state = AgentState(state_folder(state_dir))
    model = state.model()
    # This device's --missing has had its say in the model, whose markers are the fleet's.
    options = replace(state.joined().config.data.options, missing=())
    write_predictions(model.tflite, model.schema, file, options, sys.stdout)
