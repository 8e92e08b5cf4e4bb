"""A Jetson's INA3221 power monitors: hwmon from JetPack 5 on, IIO before it."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from edgefed_agent.meters.sources import PowerSource
from edgefed_agent.meters.sysfs import read_word

_WHOLE_MODULE = ("VDD_IN", "POM_5V_IN")
# The AGX Orin has no rail for the whole module. Its memory rail lies inside VIN_SYS_5V0.
_NOT_SUMMED = ("NC", "VDDQ_VDD2_1V8AO")


class _Rail(NamedTuple):
    name: str
    files: tuple[Path, ...]
    """Milliwatts, or millivolts and milliamperes."""

    def watts(self) -> float:
        return math.prod(int(read_word(file)) / 1000 for file in self.files)


def find_ina3221(sys: Path) -> PowerSource | None:
    """Rails without a name are left alone: they are an add-on's, and may measure anything."""
    rails = [
        rail for rail in (*_hwmon_rails(sys), *_iio_rails(sys)) if rail.name not in _NOT_SUMMED
    ]
    rails = [rail for rail in rails if rail.name in _WHOLE_MODULE][:1] or rails
    if not rails:
        return None
    return PowerSource(
        f"INA3221 ({' + '.join(rail.name for rail in rails)})",
        lambda: lambda: sum(rail.watts() for rail in rails),
        interval_s=0.1,
    )


def _hwmon_rails(sys: Path) -> Iterator[_Rail]:
    for chip in _chips(sys, "class/hwmon/hwmon*"):
        for n in (1, 2, 3):  # Channels 4 to 7 are shunt voltages.
            with suppress(FileNotFoundError):
                files = chip / f"in{n}_input", chip / f"curr{n}_input"
                yield _Rail(read_word(chip / f"in{n}_label"), files)


def _iio_rails(sys: Path) -> Iterator[_Rail]:
    for chip in _chips(sys, "bus/iio/devices/iio:device*"):
        for n in (0, 1, 2):
            with suppress(FileNotFoundError):
                yield _Rail(read_word(chip / f"rail_name_{n}"), (chip / f"in_power{n}_input",))


def _chips(sys: Path, pattern: str) -> Iterator[Path]:
    for folder in sorted(sys.glob(pattern)):
        with suppress(OSError):
            if read_word(folder / "name").startswith("ina3221"):
                yield folder
