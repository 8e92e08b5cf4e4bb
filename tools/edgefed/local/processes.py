"""Running programs, which may start programs of their own, and adding up what they use."""

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from edgefed_common.errors import EdgefedError

_NOTHING_LEAVES = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
}


class Tree:
    """A process and its descendants."""

    def __init__(self, process: "subprocess.Popen[str]", log: Path) -> None:
        self.process = process
        self.largest_process_mb = 0.0
        """The kernel's high-water mark, of the processes that `note_memory` has met."""
        self.all_processes_mb = 0.0
        """The largest sum that `note_memory` has met. Shared pages count for each process."""
        self._log = log
        self._root = psutil.Process(process.pid)

    def cpu_seconds(self) -> float:
        """A process that has ended still counts, in the times of the parent that waited for it."""
        total = 0.0
        for member in self._members():
            with suppress(psutil.NoSuchProcess):
                total += sum(member.cpu_times()[:4])
        return total

    def note_memory(self) -> None:
        total_mb = 0.0
        for member in self._members():
            with suppress(psutil.NoSuchProcess, OSError, ValueError):  # It has just ended.
                total_mb += member.memory_info().rss / 1e6
                self.largest_process_mb = max(self.largest_process_mb, peak_rss_mb(member.pid))
        self.all_processes_mb = max(self.all_processes_mb, total_mb, self.largest_process_mb)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def check_running(self) -> None:
        if self.process.poll() is not None:
            raise EdgefedError(f"{self._log.stem} ended: {self.log()[-2000:]}")

    def succeeded(self) -> bool:
        """False while it runs. Raises if it has failed."""
        if self.process.poll():
            self.check_running()
        return self.process.returncode == 0

    def _members(self) -> list[psutil.Process]:
        try:
            return [self._root, *self._root.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []

    def kill(self) -> None:
        for member in self._members():
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
        self.process.wait()


class Processes:
    """Leaving it ends every process that it started. Each logs to `folder`/NAME.log."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._trees: list[Tree] = []

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        for tree in reversed(self._trees):
            tree.kill()

    def start(
        self, name: str, line: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> Tree:
        log = self.folder / f"{name}.log"
        with log.open("a") as output:
            process = subprocess.Popen(
                list(map(str, line)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                env={**os.environ, **_NOTHING_LEAVES, **(environment or {})},
                text=True,
            )
        self._trees.append(Tree(process, log))
        return self._trees[-1]


def rss_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


def peak_rss_mb(pid: int) -> float:
    """The kernel's own high-water mark, which no sampling can miss."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def disk_mb(folder: Path) -> float:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total / 1e6
