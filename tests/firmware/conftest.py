import json
import os
import subprocess

import pytest
from msgspec.structs import replace

from edgefed.esp32.host import HostDevice
from edgefed.esp32.runner import rv32_command
from edgefed.esp32.settings import settings_from_state
from edgefed_server.config import ServerConfig
from edgefed_server.state import ServerState
from tests.firmware.mock_server import MockServer
from tests.firmware.programs import built, require_programs


@pytest.fixture(scope="session")
def sanitized_engine():
    return [built("run_model.sanitized")]


@pytest.fixture(scope="session")
def rv32_engine():
    require_programs("make", "riscv64-unknown-elf-gcc", "qemu-system-riscv32")
    return rv32_command()


@pytest.fixture
def state(tmp_path):
    return ServerState.create(tmp_path / "state", ServerConfig())


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


@pytest.fixture
def start_device(state, server, tmp_path):
    """Gives a host device under the sanitizers, which follows the model `pets` on the mock."""
    program = built("host_device.sanitized")

    def start(poll_s=0.02, **changes):
        settings = settings_from_state(state, "pets", poll_s=poll_s, server=server.address)
        return HostDevice(replace(settings, **changes), tmp_path, "esp32-test", program)

    return start


@pytest.fixture
def run_rig(state, tmp_path):
    """Runs one of firmware_esp32/test's programs. A bundle among its arguments becomes a file."""

    def run(name, *arguments):
        words = []
        for number, argument in enumerate(arguments):
            if isinstance(argument, bytes):
                (tmp_path / f"{number}.bundle").write_bytes(argument)
                argument = tmp_path / f"{number}.bundle"
            words.append(argument)
        environment = os.environ | settings_from_state(state, "pets").environment()
        ran = subprocess.run([built(name), *words], env=environment, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
        return [json.loads(line) for line in ran.stdout.splitlines()]

    return run
