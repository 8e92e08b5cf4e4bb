"""How numbers are written for people. What was not measured is a dash, never 0."""

import math
from collections.abc import Callable
from functools import wraps

NOT_MEASURED = "\N{EN DASH}"


def _or_dash(write: Callable[[float], str]) -> Callable[[float | None], str]:
    @wraps(write)
    def written(value: float | None) -> str:
        return write(value) if value is not None and math.isfinite(value) else NOT_MEASURED

    return written


@_or_dash
def count(value: float) -> str:
    return f"{value:,.0f}" if abs(value) < 1e12 else f"{value:.3g}"


@_or_dash
def percent(share: float) -> str:
    return f"{share:.1%}"


@_or_dash
def figure(value: float) -> str:
    """Three significant digits, or the whole number."""
    return f"{value:,.0f}" if 99.95 <= abs(value) < 1e9 or value == 0 else f"{value:#.3g}"


@_or_dash
def size(byte_count: float) -> str:
    for unit, unit_bytes in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= unit_bytes:
            return f"{figure(byte_count / unit_bytes)} {unit}"
    return f"{byte_count:.0f} B"


@_or_dash
def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{figure(seconds * 1000)} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    if seconds >= 1000 * 3600:
        return f"{figure(seconds / 86_400)} days"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {seconds} s"


@_or_dash
def roughly(seconds: float) -> str:
    for unit, unit_s, least in (("days", 86_400, 2), ("h", 3600, 2), ("min", 60, 2)):
        if seconds >= least * unit_s:
            return f"{seconds / unit_s:,.0f} {unit}"
    return f"{seconds:.0f} s"
