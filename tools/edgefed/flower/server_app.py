"""The ServerApp for a SuperLink: one training session, with its settings from the run config."""

from collections.abc import Mapping
from typing import Any

import msgspec
from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from edgefed.flower.config import absolute, given_values, take, take_data_options
from edgefed.flower.grid import PolledGrid
from edgefed.progress import Progress
from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError
from edgefed_common.settings import Settings, parse_settings
from edgefed_models.catalogue import check_model
from edgefed_models.keras_file import SUFFIXES
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.run_folder import RunFolder
from edgefed_server.training import Host, start_session

_SOURCE = "run config"
_LONGEST_PAUSE_S = 0.5

app = ServerApp()


class _Output(msgspec.Struct, frozen=True):
    out: str
    overwrite: bool = False


def read_run_config(config: Mapping[str, Any]) -> tuple[Settings, DataOptions, RunFolder]:
    values = given_values(config)
    output, options = take(values, _Output, _SOURCE), take_data_options(values, _SOURCE)
    for key in ("test_data", "public_data", "model"):
        if key in values and (key != "model" or str(values[key]).endswith(SUFFIXES)):
            values[key] = absolute(key.replace("_", "-"), str(values[key]))
    settings = parse_settings(values)
    check_model(settings.model)
    folder = RunFolder(absolute("out", output.out))
    folder.check_free(output.overwrite)
    return settings, options, folder


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Raising is the one way to have Flower mark a run as failed."""
    host = Host(PolledGrid(grid, _LONGEST_PAUSE_S), KerasToolchain(), Progress())
    summary = start_session(host, *read_run_config(context.run_config))
    if summary.status == "aborted":
        raise EdgefedError(f"the training session was aborted: {summary.reason}")
