"""Turning power readings into the energy of a piece of work."""

import logging
import threading
import time
from collections.abc import Callable

from edgefed_agent.meters.sources import PowerSource, Watts

log = logging.getLogger(__name__)


class EnergyMeter:
    """Reads its source only during work, so an idle device leaves its smart plug in peace."""

    def __init__(self, source: PowerSource) -> None:
        self._source = source
        self._stop = threading.Event()
        self._failing = False

    def start(self) -> Callable[[], float | None]:
        """Returns a function that ends the measurement and gives its joules, if any were read."""
        self._stop.set()  # Work that was cancelled never ended its measurement.
        self._stop = stop = threading.Event()
        try:
            watts = self._source.begin()
        except (OSError, ValueError) as error:
            self._complain(error)
            return lambda: None
        readings: list[tuple[float, float]] = []

        def sample() -> None:
            while not stop.wait(self._source.interval_s):
                self._read(watts, time.perf_counter(), readings)

        thread = threading.Thread(target=sample, name="power", daemon=True)
        thread.start()
        started = time.perf_counter()

        def joules() -> float | None:
            ended = time.perf_counter()
            stop.set()
            thread.join()
            self._read(watts, ended, readings)
            return integral(readings, started, ended)

        return joules

    def _read(self, watts: Watts, now: float, readings: list[tuple[float, float]]) -> None:
        try:
            readings.append((now, watts()))
            self._failing = False
        except (OSError, ValueError) as error:
            self._complain(error)

    def _complain(self, error: Exception) -> None:
        if not self._failing:
            log.warning("no power reading from %s: %s", self._source.description, error)
        self._failing = True


def integral(readings: list[tuple[float, float]], started: float, ended: float) -> float | None:
    """Each (time, watts) stands for the time since the one before, and the last for the rest."""
    if not readings:
        return None
    edges = [started, *(min(moment, ended) for moment, _ in readings[:-1]), ended]
    return sum(watts * (edges[i + 1] - edges[i]) for i, (_, watts) in enumerate(readings))
