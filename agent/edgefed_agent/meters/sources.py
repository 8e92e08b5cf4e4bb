"""Power sources that need no sensor on the board, and what all sources have in common."""

import math
import os
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

Watts = Callable[[], float]
"""Gives the power since it was last called. Raises OSError or ValueError if it cannot."""

COMMAND_TIMEOUT_S = 5.0
_MOST_WATTS = 100_000


@dataclass(frozen=True)
class PowerSource:
    description: str
    begin: Callable[[], Watts]
    """Starts a measurement."""
    interval_s: float
    estimated: bool = False


def stated(watts: float) -> PowerSource:
    return PowerSource(f"an estimate of {watts:g} W", lambda: lambda: watts, 3600, estimated=True)


def from_command(command: str) -> PowerSource:
    return PowerSource(f"the command `{command}`", lambda: lambda: _ask(command), 1.0)


def unreadable(error: OSError) -> PowerSource:
    """A sensor that is there, and whose every measurement fails with the reason."""

    def begin() -> Watts:
        raise error.with_traceback(None)

    return PowerSource("the board's sensor", begin, 1.0)


def parse_watts(text: str) -> float:
    """A number, with or without its unit."""
    watts = float(text.strip().removesuffix("W"))
    if not (math.isfinite(watts) and 0 < watts <= _MOST_WATTS):
        raise ValueError(f"{watts:g} W is no device's power")
    return watts


def _ask(command: str) -> float:
    with subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, complaint = process.communicate(timeout=COMMAND_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # The whole pipeline, not just its shell.
            raise OSError(f"it took more than {COMMAND_TIMEOUT_S:g} s") from None
    if process.returncode:
        raise OSError(f"it ended with status {process.returncode}: {complaint.strip()[:200]}")
    try:
        return parse_watts(output)
    except ValueError:
        raise ValueError(f"it printed {output.strip()[:80]!r}, not watts such as 4.2") from None
