"""What another process uses."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil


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
