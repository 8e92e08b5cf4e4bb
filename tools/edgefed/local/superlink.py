"""A real SuperLink and real SuperNodes, as processes on loopback, for benchmarks and tests."""

import json
import os
import socket
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from edgefed.local.fleet import free_ports, wait_until
from edgefed.local.processes import Processes, Tree

_SCRIPTS = sysconfig.get_path("scripts")


class LocalSuperLink:
    """It has no TLS and no authentication. `processes` ends all that it starts."""

    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        (self.port,) = free_ports(1)
        home = self._home("flwr")
        home.mkdir()
        # Flower's default file also names its hosted service. This one names loopback alone.
        here = {"address": f"127.0.0.1:{self.port}", "insecure": True}
        (home / "config.toml").write_text(tomli_w.dumps({"superlink": {"here": here}}))
        self.superlink = self._start("superlink", "flower-superlink", *_listening(self.port))
        wait_for_port(self.superlink, self.port)

    def add_node(self, name: str, config: Mapping[str, Any], port: int | None = None) -> Tree:
        """`port` is that of a proxy in front of the SuperLink."""
        flags = ["--superlink", f"127.0.0.1:{port or self.port}", "--node-config", _pairs(config)]
        return self._start(name, "flower-supernode", *_listening(*free_ports(1)), *flags)

    def run(self, app: Path, config: Mapping[str, Any]) -> Tree:
        """`flwr run`, which streams the ServerApp's output to its log until the run ends."""
        flags = ["--stream", "--run-config", _pairs(config)]
        return self._start("flwr", "flwr", "run", str(app), "here", *flags)

    def _start(self, name: str, program: str, *arguments: str) -> Tree:
        environment = {
            "FLWR_HOME": str(self._home(name)),
            # Flower starts its other programs by name.
            "PATH": os.pathsep.join([_SCRIPTS, *os.get_exec_path()]),
        }
        return self._processes.start(name, [str(Path(_SCRIPTS, program)), *arguments], environment)

    def _home(self, name: str) -> Path:
        return self._processes.folder / f"{name}-home"


def wait_for_port(server: Tree, port: int) -> None:
    def listens() -> bool:
        server.check_running()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens, f"a server on port {port}")


def _listening(port: int) -> list[str]:
    return ["--insecure", "--host", "127.0.0.1", "--port", str(port)]


def _pairs(config: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={json.dumps(value, default=str)}" for key, value in config.items())
