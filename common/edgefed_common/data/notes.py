"""What the reader dropped, filled or doubts, gathered into one warning for each kind and column."""

from dataclasses import dataclass
from enum import Enum

from edgefed_common.wording import plural

_EXAMPLE_CHARACTERS = 40


class Kind(Enum):
    """Each value is what is counted, and the warning's text."""

    TITLE = "line", "passed over {count} above the table"
    UNFINISHED = "line", "passed over {count} without a line end, perhaps still being written"
    NUL = "line", "passed over NUL bytes, as a power cut leaves, in {count}"
    OPEN_QUOTE = "line", "passed over {count} with a quote that never closes"
    RAGGED = "line", "passed over {count} with too few or too many cells"
    NO_NUMBERS = "line", "passed over {count} without a number, such as a repeated header"
    UNLABELLED = "row", "column {column!r}: passed over {count} without a label"
    LONG_LABEL = "row", "column {column!r}: passed over {count} with a label too long for a class"
    MISSING = "missing cell", "column {column!r}: {count}, filled with the mean"
    UNREADABLE = "cell", "column {column!r}: no plain number in {count}, filled with the mean"
    STRAY_COMMA = "cell", "column {column!r}: a stray decimal comma in {count}, read as a point"
    STRAY_POINT = "cell", "column {column!r}: a stray decimal point in {count}, read as a comma"
    THOUSANDS = "cell", "column {column!r}: a mark in {count} read as separating thousands"
    AMBIGUOUS = (
        "cell",
        "column {column!r}: a mark that may be decimal or separate thousands in {count}, "
        "filled with the mean",
    )


@dataclass
class _Tally:
    place: str
    example: str
    count: int = 0


class Notes:
    def __init__(self) -> None:
        self.file = ""
        """The file being read, where there are several."""
        self.unit = "line"
        self._tallies: dict[tuple[Kind, str], _Tally] = {}
        self._remarks: dict[str, None] = {}

    def place(self, line: int) -> str:
        return f"{self.unit} {line} of {self.file}" if self.file else f"{self.unit} {line}"

    def count(
        self, kind: Kind, line: int, column: str = "", example: str = "", count: int = 1
    ) -> None:
        if (kind, column) not in self._tallies:
            self._tallies[kind, column] = _Tally(self.place(line), example[:_EXAMPLE_CHARACTERS])
        self._tallies[kind, column].count += count

    def say(self, text: str) -> None:
        self._remarks[text] = None

    def passed_over(self) -> str:
        """Why rows are gone, to end an error message with."""
        return "".join(f"; {text}" for text in self._counted() if "passed over" in text)

    def warnings(self) -> tuple[str, ...]:
        return (*self._remarks, *self._counted())

    def _counted(self) -> list[str]:
        texts = []
        kinds = list(Kind)
        for kind, column in sorted(self._tallies, key=lambda key: kinds.index(key[0])):
            tally = self._tallies[kind, column]
            noun, text = kind.value
            what = text.format(column=column, count=plural(tally.count, noun))
            example = f": {tally.example!r}" if tally.example else ""
            texts.append(f"{what} (first at {tally.place}{example})")
        return texts
