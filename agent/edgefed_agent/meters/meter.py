"""What a piece of work costs the device."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from edgefed_common.messages import Usage


def _unmeasured() -> None:
    return None


@dataclass(frozen=True)
class Meter:
    cpu_clock: Callable[[], float] = time.process_time
    """The counter behind psutil's CPU times, without their 10 ms steps: an epoch can be shorter."""
    start_energy: Callable[[], Callable[[], float | None]] = lambda: _unmeasured
    """Starts measuring, and returns the function that stops and gives the joules."""
    energy_estimated: bool = False
    temperature_c: Callable[[], float | None] = _unmeasured

    def start(self) -> Callable[[], Usage]:
        """Returns a function that gives the usage since this call."""
        stop_energy = self.start_energy()
        started, cpu_before = time.perf_counter(), self.cpu_clock()

        def usage() -> Usage:
            seconds, cpu_seconds = time.perf_counter() - started, self.cpu_clock() - cpu_before
            energy = stop_energy()
            return Usage(
                seconds=seconds,
                cpu_seconds=cpu_seconds,
                ram_mb=psutil.Process().memory_info().rss / 1e6,
                energy_joules=energy,
                energy_estimated=self.energy_estimated and energy is not None,
                temperature_c=self.temperature_c(),
            )

        return usage
