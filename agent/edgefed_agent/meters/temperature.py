"""How hot the processor is."""

from contextlib import suppress
from pathlib import Path

from edgefed_agent.meters.sysfs import SYS, read_word

# Other zones mislead: a Jetson's PMIC always says 100 °C.
_PROCESSOR_ZONES = ("cpu", "gpu", "soc", "x86_pkg")


class Thermometer:
    def __init__(self, sys: Path = SYS) -> None:
        self._files = []
        for zone in sys.glob("class/thermal/thermal_zone*"):
            with suppress(OSError):
                if any(word in read_word(zone / "type").lower() for word in _PROCESSOR_ZONES):
                    self._files.append(zone / "temp")

    def celsius(self) -> float | None:
        """The hottest zone. One that is powered down fails, or says -256 °C."""
        readings = []
        for file in self._files:
            with suppress(OSError, ValueError):
                readings.append(int(read_word(file)) / 1000)
        return max((value for value in readings if -100 < value < 200), default=None)

    def objection(self, ceiling_c: float) -> str | None:
        now = self.celsius()
        if now is None or now <= ceiling_c:
            return None
        return f"it is at {now:.1f} °C, above its ceiling of {ceiling_c:g} °C"
