"""How much memory this agent may take."""

from contextlib import suppress
from pathlib import Path

import psutil

from edgefed_agent.meters.sysfs import SYS, read_word

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller, for control groups of version 2 and of version 1."""


def room_mb(sys: Path = SYS, groups: Path = Path("/proc/self/cgroup")) -> float:
    """What it has and what is free, or the limit of its service or container if that is less."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    with suppress(OSError):
        for line in groups.read_text().splitlines():
            _, controller, own = line.split(":", 2)
            for group in [Path(own), *Path(own).parents] if controller in _LIMIT_FILES else []:
                folder = sys / "fs/cgroup" / controller / group.relative_to("/")
                with suppress(OSError, ValueError):  # A group without a limit has "max".
                    limits.append(int(read_word(folder / _LIMIT_FILES[controller])))
    return min(limits) / 1e6
