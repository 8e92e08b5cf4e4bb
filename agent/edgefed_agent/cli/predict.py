"""`edgefed-agent predict`."""

import logging
import sys
from pathlib import Path

import click

from edgefed_agent.cli.flags import state_dir_option
from edgefed_common.commands import baseline_option, check_option

log = logging.getLogger(__name__)


@click.command()
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--name", metavar="MODEL", help="Use this model's live version. Any account may.")
@check_option
@baseline_option
@state_dir_option
def predict(
    file: str, name: str | None, check: bool, baseline: str | None, state_dir: Path | None
) -> None:
    """Answer FILE's rows with a published model, or the last one trained. Needs no server.

    Prints CSV, as `edgefed predict` does. With - for FILE, it answers each line of
    standard input as it comes, and takes up each new version of a published model.
    """
    from msgspec.structs import replace

    from edgefed_agent.home import state_folder
    from edgefed_agent.live_model import LiveModel
    from edgefed_agent.published import PublishedModels
    from edgefed_common.answers import write_answers
    from edgefed_common.prediction import Predictor

    folder = state_folder(state_dir, private=name is None)
    if name is None:
        from edgefed_agent.state import AgentState

        state = AgentState(folder)
        if (name := state.usual_name()) is None:
            model = state.model()
            log.info("using the model of the last training session")
            # This device's --missing has had its say in the model, whose markers are the fleet's.
            options = replace(state.joined().config.data.options, missing=())
            own = state.baseline.read() if model.schema.detector and not baseline else None
            predictor = Predictor(model.tflite, model.schema, options, check=check, baseline=own)
            if baseline:
                predictor.learn(baseline)
            write_answers(lambda: predictor, file, sys.stdout)
            return
    live = LiveModel(PublishedModels.of(folder), name, check, baseline)
    log.info("using version %d of %s", live.version, name)
    write_answers(lambda: live.current()[0], file, sys.stdout)
