"""RAPL, the energy counters of Intel and AMD processors."""

import time
from functools import partial
from pathlib import Path

from edgefed_agent.meters.sources import PowerSource, Watts
from edgefed_agent.meters.sysfs import read_word


def find_rapl(sys: Path) -> PowerSource | None:
    """Packages and their memory. Core and uncore lie inside a package, and psys around it."""
    zones = sorted(sys.glob("class/powercap/intel-rapl:*"))
    names = {zone: read_word(zone / "name") for zone in zones}
    zones = [zone for zone in zones if names[zone].startswith(("package", "dram"))]
    if not zones:
        return None
    # A counter takes minutes to wrap, so at this interval it cannot wrap twice unseen.
    return PowerSource(
        f"RAPL ({' + '.join(names[zone] for zone in zones)})", partial(_begin, zones), 10.0
    )


def _begin(zones: list[Path]) -> Watts:
    def counters_uj() -> list[int]:
        return [int(read_word(zone / "energy_uj")) for zone in zones]

    ranges_uj = [int(read_word(zone / "max_energy_range_uj")) for zone in zones]
    before, then = counters_uj(), time.perf_counter()

    def watts() -> float:
        nonlocal before, then
        after, now = counters_uj(), time.perf_counter()
        used_uj = sum(
            new - old + (size if new < old else 0)
            for new, old, size in zip(after, before, ranges_uj, strict=True)
        )
        seconds, before, then = now - then, after, now
        return used_uj / 1e6 / seconds

    return watts
