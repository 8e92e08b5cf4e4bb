"""What a serial monitor puts before each line, and a sketch around it."""

import re
from collections.abc import Iterable, Iterator

from edgefed_common.data.formats.delimited import Records

_TIME = r"(?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d:\d\d(?:[.:]\d+)?"
_STAMPS = [
    re.compile(rf"\s*({_TIME}) ?(?:-?>|\u2192) ?"),  # Arduino and PlatformIO
    re.compile(rf"\s*\[({_TIME}| *\d+\.\d+)\] ?(?![,;\t])"),  # minicom, Tera Term and picocom
    re.compile(r"(?:\x1b\[[\d;]*m)?[EWIDV] \((\d+)\) [\w.-]+: "),  # ESP-IDF
]
_BARE_STAMP = re.compile(
    rf"\s*((?:[A-Z][a-z]{{2}} +\d\d? )?{_TIME}(?:,\d{{3}})?):?"
    r"(?: - [\w.]+(?= - [A-Z]+ ))?(?:(?: -)? \[?(?:DEBUG|INFO)\]?:?)?(?: -)? +"
)
"""As `ts` and Python's logging write it."""
_TAG = re.compile(r"\s*([^\W\d][\w ]{0,20}: ?)(?=[+-]?[\d.]++(?:[,;\t] ?[+-]?[\d.]++){2})")
"""The same word before each line's numbers, as in `DATA: 1,2,3`."""
_AFTER_BARE_STAMP = re.compile(
    r"(?![+-][01]\d:?[03]0\b)[+-]?[\d.]+ ?(?:[,;\t] *+[^\s,;]*+)++\s*$|\{|[^\W\d]\w* ?[:=]"
)
"""Where the rest is split by spaces too, or begins with a zone, the time is a cell like any."""
_BRACKETED = re.compile(r"\s*+[(\[<]([^()\[\]<>]*+)[)\]>],?\s*$")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class StampedRow(list[str]):
    """The cells of a line, and the time that stood before them."""

    stamp: str


class Wrapping:
    """Takes off the lines what most of a sample have around them."""

    def __init__(self, sample: list[str]) -> None:
        self._stamps: dict[int, str] = {}
        # A monitor's stamps may be switched on late, and its marks are unlike any cell.
        self._stamp = next((stamp for stamp in _STAMPS if any(map(stamp.match, sample))), None)
        bare = (_BARE_STAMP.match(line) for line in sample)
        if not self._stamp and len(sample) < 2 * sum(
            bool(_AFTER_BARE_STAMP.match(found.string, found.end())) for found in bare if found
        ):
            self._stamp = _BARE_STAMP
        self._tag, self._bracketed = "", False
        tagged = (_TAG.match(self.unwrapped(line)[1]) for line in sample)
        tags = [found[1] for found in tagged if found]
        if 2 * len(tags) > len(sample) and len(set(tags)) == 1:
            self._tag = tags[0]
        inner = (_BRACKETED.match(self.unwrapped(line)[1]) for line in sample)
        several = sum(bool(found and re.search(r"[,\s]", found[1].strip())) for found in inner)
        self._bracketed = 2 * several > len(sample)

    def __bool__(self) -> bool:
        return bool(self._stamp or self._tag or self._bracketed)

    def unwrapped(self, line: str) -> tuple[str, str]:
        """The line's stamp, and the rest."""
        stamp = ""
        if self._stamp and (found := self._stamp.match(line)):
            stamp, line = found[1], _COLOUR.sub("", line[found.end() :])
        line = line.removeprefix(self._tag)
        if self._bracketed and (found := _BRACKETED.match(line)):
            line = found[1].strip() + "\n"
        return stamp, line

    def lines(self, lines: Iterable[str]) -> Iterator[str]:
        for number, (stamp, line) in enumerate(map(self.unwrapped, lines), 1):
            if stamp and line.strip():
                self._stamps[number] = stamp
            yield line

    def stamped(self, records: Records) -> Records:
        """The records that were made of `lines`, each with its stamp again."""
        for number, cells in records:
            if stamp := self._stamps.pop(number, None):
                cells = StampedRow(cells)
                cells.stamp = stamp
            yield number, cells
