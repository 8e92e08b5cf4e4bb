"""Names, counts and devices' own words, as they go into a message."""

from collections import defaultdict
from collections.abc import Mapping, Sequence


def plural(count: int, noun: str, several: str = "") -> str:
    """The count with its noun. `several` is for a noun that takes more than an s."""
    return f"{count:,} {noun if count == 1 else several or noun + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def quoted(names: Sequence[str], most: int = 5) -> str:
    """`listed`, for names that may hold spaces and commas, as columns and classes do."""
    return listed([repr(name) for name in names], most)


def by_reason(reasons: Mapping[str, str]) -> list[str]:
    """A line for each reason, after the names that share it."""
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    return [f"{listed(alike)}: {reason}" for reason, alike in names.items()]


def printable(text: str, longest: int = 300) -> str:
    """A device's words, made short and safe for a terminal."""
    return "".join(c if c.isprintable() else " " for c in text[:longest])


def aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
