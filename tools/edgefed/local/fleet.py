"""A real server and real agents, as processes on this machine."""

import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeVar

from edgefed_common.errors import EdgefedError
from edgefed_server.config import ServerConfig
from edgefed_server.daemon.client import Admin, NotRunningError
from edgefed_server.fleet import enrolment
from edgefed_server.state import ServerState
from edgefed_server.status import ServerStatus

Found = TypeVar("Found")
Process = subprocess.Popen[str]

EDGEFED = (sys.executable, "-P", "-c", "from edgefed.cli import main; main()")
AGENT = (sys.executable, "-P", "-c", "from edgefed_agent.cli import main; main()")

_PATIENCE_S = 180.0
_BELOW_EPHEMERAL_PORTS = range(10_000, 32_000)


def free_ports(count: int) -> list[int]:
    """From below the kernel's own range, so that no outgoing connection takes one meanwhile."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(_BELOW_EPHEMERAL_PORTS, 500):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise EdgefedError("cannot find free ports on this machine")


def wait_until(
    find: Callable[[], Found | None],
    what: str,
    timeout_s: float = _PATIENCE_S,
    poll_s: float = 0.05,
) -> Found:
    deadline = time.monotonic() + timeout_s
    while not (found := find()):
        if time.monotonic() > deadline:
            raise EdgefedError(f"waited {timeout_s:g} s in vain for {what}")
        time.sleep(poll_s)
    return found


class LocalFleet:
    """Entering it starts the server, and leaving it ends every process that it started.

    `server_files` limits the files that the server may have open, and `config` overrides fields of
    server.toml. Each process logs to `folder`/NAME.log.
    """

    def __init__(self, folder: Path, server_files: int | None = None, **config: Any) -> None:
        self._limit = ["prlimit", f"--nofile={server_files}"] if server_files else []
        self.folder = folder.absolute()
        ports = dict(zip(("fleet_port", "model_port", "admin_port"), free_ports(3), strict=True))
        config = {**ports, **config}
        self.state = ServerState.create(self.folder / "server", ServerConfig(**config))
        self.admin = Admin(self.state)
        self.agents: dict[str, Process] = {}
        self.server: Process
        self._processes: list[Process] = []

    def __enter__(self) -> Self:
        try:
            self.start_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes:
            process.kill()
        for process in self._processes:
            with process:  # Closes its pipes, and waits.
                pass

    def start_server(self) -> None:
        self.server = self.start_logged("server", [*self._limit, *self.command_line("run")])

        def answers() -> ServerStatus | None:
            if self.server.poll() is not None:
                raise EdgefedError(f"the server ended: {self.log('server')[-2000:]}")
            with suppress(NotRunningError):
                return self.admin.status()
            return None

        wait_until(answers, "the server to start")

    def kill_server(self) -> None:
        self.server.kill()
        self.server.wait()

    def add_agents(self, data: Mapping[str, Path | str], *join_flags: str) -> None:
        """Join and start an agent for each name, on its data, and wait until all are online."""
        for name, path in data.items():
            self.join(name, path, *join_flags)
            self.start_agent(name)
        self.wait_online(data)

    def join(self, name: str, data: Path | str, *flags: str) -> None:
        token = enrolment.invite(self.state, name, _PATIENCE_S).text()
        line = self.agent_line(name, "join", token, "--data", data, *flags)
        if self.start_logged(name, line).wait():
            raise EdgefedError(f"{name} could not join: {self.log(name)[-2000:]}")

    def start_agent(self, name: str, *flags: str) -> None:
        self.agents[name] = self.start_logged(name, self.agent_line(name, "run", *flags))

    def kill_agent(self, name: str) -> None:
        self.agents[name].send_signal(signal.SIGKILL)
        self.agents.pop(name).wait()

    def online(self) -> set[str]:
        return {device.name for device in self.admin.status().devices if device.online}

    def wait_online(self, names: Collection[str]) -> None:
        def all_there() -> bool:
            for name in names:
                if name in self.agents and self.agents[name].poll() is not None:
                    raise EdgefedError(f"the agent {name} ended: {self.log(name)[-2000:]}")
            return {*names} <= self.online()

        wait_until(all_there, "the agents to connect")

    def command_line(self, *arguments: object) -> list[str]:
        """`edgefed server ...` for this server."""
        return [*EDGEFED, "server", *map(str, arguments), "--state-dir", str(self.state.path)]

    def agent_line(self, name: str, *arguments: object) -> list[str]:
        """`edgefed-agent ...` for this device."""
        return [*AGENT, *map(str, arguments), "--state-dir", str(self.folder / "agents" / name)]

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Run a server command to its end, capturing its output."""
        process = self.spawn(*arguments)
        output, errors = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def spawn(self, *arguments: object, capture: bool = True) -> Process:
        """Start a server command. Uncaptured, it writes to this process's terminal."""
        pipe = subprocess.PIPE if capture else None
        return self._start(self.command_line(*arguments), pipe, pipe)

    def start_logged(self, name: str, line: Sequence[str]) -> Process:
        with (self.folder / f"{name}.log").open("a") as log:
            return self._start(line, log, log)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text()

    def _start(self, line: Sequence[str], output: Any, errors: Any) -> Process:
        process = subprocess.Popen(
            line, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, text=True
        )
        self._processes.append(process)
        return process
