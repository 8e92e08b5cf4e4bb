"""What an ESP32 says that it has answered. The firmware's core/counts.c writes the header."""

import math
import re
from collections import Counter

import msgspec

from edgefed_server.bundling.limits import MAX_SOFTMAX_LENGTH

_LONGEST_HEADER = 1024
_LARGEST_SUM = 1e50
_RECENT_ANSWERS = 100


class Counts(msgspec.Struct, frozen=True, omit_defaults=True):
    """They add up, over polls and over devices."""

    answers: int = 0
    suspect: int = 0
    time_us: float = 0
    alarms: int | None = None
    """None unless the model detects anomalies."""
    total: float | None = None
    """The sum of the values, or of the anomaly scores."""
    classes: dict[int, int] = {}
    """By the class's number. They may add up to less than the answers."""

    def plus(self, other: "Counts", sign: int = 1) -> "Counts":
        classes = Counter(self.classes)
        classes.update({number: sign * count for number, count in other.classes.items()})
        return Counts(
            self.answers + sign * other.answers,
            self.suspect + sign * other.suspect,
            self.time_us + sign * other.time_us,
            self.alarms if other.alarms is None else (self.alarms or 0) + sign * other.alarms,
            self.total if other.total is None else (self.total or 0) + sign * other.total,
            {number: count for number, count in classes.items() if count},
        )

    @property
    def possible(self) -> bool:
        parts = (self.suspect, self.alarms or 0, sum(self.classes.values()), *self.classes.values())
        return self.time_us >= 0 and all(0 <= part <= self.answers for part in parts)

    def per_answer(self, amount: float | None) -> float | None:
        return amount / self.answers if self.answers and amount is not None else None


class Recent(msgspec.Struct, frozen=True):
    """Shares of about the last hundred answers, or of all since the last poll if those are more.

    Among all its answers, a sensor that died today would not show for as long as it had worked.
    """

    answers: int = 0
    suspect: float = 0
    alarms: float = 0

    def after(self, new: Counts) -> "Recent":
        kept = min(self.answers, max(_RECENT_ANSWERS - new.answers, 0))
        answers = kept + new.answers
        if not new.answers:
            return self
        suspect, alarms = self.suspect * kept + new.suspect, self.alarms * kept + (new.alarms or 0)
        return Recent(answers, suspect / answers, alarms / answers)


def read_counts(header: str) -> tuple[int, Counts] | None:
    """The number of their series, and the counts. None unless they could be true."""
    if len(header) > _LONGEST_HEADER:
        return None
    fields = dict(word.partition("=")[::2] for word in header.split())
    numbers = [name for name in fields if re.fullmatch("[0-9]{1,3}", name)]
    try:
        series = _whole(fields["series"])
        counts = Counts(
            answers=_whole(fields["answers"]),
            suspect=_whole(fields["suspect"]),
            time_us=_real(fields["time_us"]),
            alarms=_whole(fields["alarms"]) if "alarms" in fields else None,
            total=_real(fields["sum"]) if "sum" in fields else None,
            classes={int(n): _whole(fields[n]) for n in numbers if int(n) < MAX_SOFTMAX_LENGTH},
        )
    except (KeyError, ValueError):
        return None
    return (series, counts) if counts.possible else None


def _whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,10}", text):
        raise ValueError(text)
    return int(text)


def _real(text: str) -> float:
    if not math.fabs(value := float(text)) <= _LARGEST_SUM:
        raise ValueError(text)
    return value
