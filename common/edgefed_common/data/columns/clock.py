"""Each row's step: the seconds since the row before it, from whatever tells a file's time."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.cells import Cells, texts_of, values_of
from edgefed_common.layout import Floats

Seconds = NDArray[np.float64]

_DAY_S = 86_400
_UNITS = {
    1e-9: "ns|nanos|nanoseconds?",
    1e-6: "us|\u03bcs|usecs?|micros|microseconds?",
    1e-3: "ms|msecs?|millis|milliseconds?",
    1.0: "s|secs?|seconds?",
    60.0: "mins?|minutes?",
    3600.0: "h|hrs?|hours?",
}
_POWERS = (1.0, 1e-3, 1e-6, 1e-9)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_TIME_OF_DAY = re.compile(
    r"(\d\d?)(?::|\.(?=\d\d\.\d\d$))(\d\d)(?:[:.](\d\d)(?:[.,:](\d+))?(?!\d)|\.(\d+))? ?([ap]m)?",
    re.IGNORECASE,
)


class Clock:
    """Follows one file, a chunk of rows at a time."""

    def __init__(self, mark: str, sample_rate: float | None) -> None:
        self._mark, self._sample_rate = mark, sample_rate
        self._last: dict[str, Cells] = {}
        """The row before, which a chunk's first step is from."""
        self._series: dict[str, NDArray[Any]] = {}
        self._ordinal = -2
        self._column: str | None = None
        """The column of numbers that tells the time, or "" for those of text. None until known."""
        self._unit_s = 1.0

    def steps(
        self, times: Mapping[str, Cells], series: Mapping[str, NDArray[Any]], ordinals: NDArray[Any]
    ) -> Floats:
        """Infinite for the file's first row, after rows that were left out, and in a new series."""
        steps = np.full(len(ordinals), np.nan)
        if times:
            steps = self._measured(times)[-len(ordinals) :]
        if self._sample_rate and self._column is None:
            steps[:] = 1 / self._sample_rate
        steps[np.diff(ordinals, prepend=self._ordinal) != 1] = np.inf
        self._ordinal = ordinals[-1]
        for name, keys in series.items():
            steps[keys != np.append(self._series.get(name, keys[:1]), keys[:-1])] = np.inf
            self._series[name] = keys[-1:]
        with np.errstate(over="ignore"):
            return steps.astype(np.float32)

    def _measured(self, times: Mapping[str, Cells]) -> Seconds:
        cells = {name: _joined(self._last.get(name, own[:1]), own) for name, own in times.items()}
        self._last = {name: own[-1:] for name, own in times.items()}
        if self._column is None:
            self._choose(cells)
        if self._column:
            return np.diff(values_of(cells[self._column], self._mark)) * self._unit_s
        return self._text_steps(cells)

    def _choose(self, cells: Mapping[str, Cells]) -> None:
        """The finest clock, once any has moved."""
        numbers = {name: values_of(own, self._mark) for name, own in cells.items()}
        steps = {name: np.diff(own) for name, own in numbers.items()}
        steps[""] = self._text_steps(cells)
        steps = {name: np.abs(own) for name, own in steps.items()}
        finest = max(steps, key=lambda name: np.count_nonzero(steps[name] > 0))
        if (moved := steps[finest][steps[finest] > 0]).size:
            self._column = finest
            if finest:
                values = numbers[finest][~np.isnan(numbers[finest])]
                self._unit_s = self._unit(finest, values, float(np.median(moved)))

    def _unit(self, column: str, values: Seconds, step: float) -> float:
        """By the name, the size of a Unix time, --sample-rate, or else the size of a step."""
        words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold())
        for unit, names in _UNITS.items():
            if any(re.fullmatch(names, word) for word in words):
                return unit
        for unit in _POWERS:
            if 1e9 < values[0] * unit < 2.2e9 and step * unit < 7 * _DAY_S:
                return unit
        if rate := self._sample_rate:
            return min(_POWERS, key=lambda unit: abs(np.log(step * unit * rate)))
        return next((unit for unit in _POWERS if step * unit <= 1), _POWERS[-1])

    def _text_steps(self, cells: Mapping[str, Cells]) -> Seconds:
        """A date and a time may have a column each."""
        columns = [
            texts_of(own)
            for own in cells.values()
            if np.isnan(values_of(own[:8], self._mark)).all()
        ]
        if not columns:
            return np.full(len(next(iter(cells.values()))) - 1, np.nan)
        texts = [" ".join(parts).strip() for parts in zip(*columns, strict=True)]
        if _ISO.match(texts[-1].replace("/", "-")):
            with warnings.catch_warnings(), suppress(ValueError):
                warnings.simplefilter("ignore")  # Of time zones, which NumPy applies all the same.
                moments = np.array([text.replace("/", "-") for text in texts], "datetime64[us]")
                return np.asarray(np.diff(moments) / np.timedelta64(1, "s"))
        return _steps_within_days(texts)


def _joined(first: Cells, rest: Cells) -> Cells:
    return np.append(first, rest) if isinstance(rest, np.ndarray) else [*first, *rest]


def _steps_within_days(texts: Sequence[str]) -> Seconds:
    """3/4/25 may be in March or April, so a date only tells that a day is another."""
    seconds, dates = zip(*map(_time_of_day, texts), strict=True)
    steps = np.diff(seconds)
    days = np.array(dates, dtype=object)
    past_midnight = steps < -_DAY_S / 2
    steps[past_midnight] += _DAY_S
    steps[(days[1:] != days[:-1]) & ~past_midnight & ~np.isnan(steps)] = np.inf
    return steps


def _time_of_day(text: str) -> tuple[float, str]:
    """With the date that stands before it. Excel writes 12:34.5 for minutes and seconds."""
    if not (found := _TIME_OF_DAY.search(text)):
        return np.nan, ""
    first, second, third, fraction, tenths, half = found.groups()
    date = text[: found.start()]
    if tenths:
        return 60 * int(first) + float(f"{second}.{tenths}"), date
    hours = int(first) % 12 + 12 * (half.lower() == "pm") if half else int(first)
    return 3600 * hours + 60 * int(second) + float(f"{third or 0}.{fraction or 0}"), date
