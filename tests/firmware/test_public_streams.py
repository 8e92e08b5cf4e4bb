"""On real data, the host device gives the answers of `predict --precision int8`.

Each model learns from a part of its data set, to save time. docs/results.md has the whole sets.
"""


import pandas as pd
import pytest

from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed_server.bundling import build_bundle
from edgefed_server.run_folder import RunFolder
from tests.firmware.programs import built
from tests.firmware.series import PENDING, lines_of

pytestmark = pytest.mark.slow


class Pair:
    """A run, and a device that runs it. Each series goes to both."""

    def __init__(self, run, device):
        self.run, self.device, self.answers, self.expected = run, device, [], []

    def learn(self, path):
        lines = self.lines(pd.read_csv(path))
        assert self.device.ask_all([f"learn {len(lines)}", *lines])[-1] == PENDING

    def lines(self, frame):
        return lines_of(frame[self.run.features])

    def give(self, source, lines, **options):
        expected = self.run.answers(source, "int8", check=True, **options)
        self.expected += [
            a | {"row": a["row"] + len(self.answers)} if "row" in a else a for a in expected
        ]
        self.answers += self.device.ask_all(["reset", *lines])[1:]


@pytest.fixture
def on_device(shared_data, server, state, tmp_path):
    program, settings = (
        built("host_device"),
        settings_from_state(state, "pets", server=server.address),
    )

    def start(run):
        folder = RunFolder(run.path)
        key = state.signing_key()
        server.bundle = build_bundle("pets", 1, folder.schema(), folder.model("int8"), key)
        return HostDevice(settings, tmp_path, program=program)

    return start
