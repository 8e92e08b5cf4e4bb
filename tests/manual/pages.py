"""The manual's pages, and a shell that runs their commands."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from edgefed.local.fleet import free_ports
from tests.conftest import ROOT

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

_PATIENCE_S = 500


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(text, language):
    return [code for tag, code in FENCE.findall(text) if tag == language]


def on_loopback(commands):
    """Give the server free ports, and keep it off the network."""
    fleet, model, admin = free_ports(3)
    ports = f"--fleet-port {fleet} --model-port {model} --admin-port {admin}"
    commands = re.sub(r"\b\d+\.\d+\.\d+\.\d+\b", "127.0.0.1", commands)
    return commands.replace("edgefed server init", f"edgefed server init {ports}")


def environment(home):
    """An activated environment, for a user whose home this is."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {**kept, "HOME": str(home), "PATH": path}


def run_in_one_shell(code_blocks, folder):
    """Each block's stdout. Any command that fails is a failure of the test."""
    printed = folder / ".printed"
    printed.mkdir()
    script = "".join(
        f"{{\n{on_loopback(code)}\n}} >.printed/{number}\n"
        for number, code in enumerate(code_blocks)
    )
    with (printed / "stderr").open("w") as errors:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=environment(folder),
            stdin=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
    try:
        shell.wait(_PATIENCE_S)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, (printed / "stderr").read_text()
    return [(printed / str(number)).read_text() for number in range(len(code_blocks))]
