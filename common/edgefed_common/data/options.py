"""What a user can say about how a file is to be read."""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from edgefed_common.data.limits import MAX_NAMED_MARKERS, MAX_VALUE
from edgefed_common.errors import InputError

Holdout = Literal["random", "blocks", "tail"]

_NO_NUMBERS = ("none", "?", "na", "n/a", "null")


class DataOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    label: str | None = None
    drop: tuple[str, ...] = ()
    holdout: Holdout | None = None
    """None is blocks for rows with timestamps, and random for others."""
    holdout_share: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    max_rows: Annotated[int, Meta(ge=1)] | None = None
    decimal: Literal["point", "comma"] | None = None
    """None lets the file's own numbers decide."""
    label_from: Literal["file", "folder"] | None = None
    """What names each file's class, where no column does."""
    label_pattern: str | None = None
    """A regular expression that finds the class in that name. Alone, it means the file's name."""
    encoding: str | None = None
    missing: tuple[float | str, ...] = ()
    """More values that mean "no reading". "none" stops the search for the usual ones."""
    categorical: tuple[str, ...] = ()
    series: str | None = None
    """A column whose changes no window spans. It is no feature."""
    sample_rate: float | None = None
    """In Hz. None lets the time column say."""
    no_label: bool = False
    baseline_rows: Annotated[int, Meta(ge=1)] | None = None
    """For anomalies: the first so many rows are normal, and the rest score the model."""

    def __post_init__(self) -> None:
        if self.holdout not in (None, "random", "blocks", "tail"):
            raise InputError(f"holdout cannot be {self.holdout!r}: choose random, blocks or tail")
        if not 0 <= self.holdout_share < 1:
            raise InputError("holdout_share must be at least 0 and below 1")
        if self.max_rows is not None and self.max_rows < 1:
            raise InputError("max_rows must be at least 1")
        if self.sample_rate is not None and not 1e-9 <= self.sample_rate <= 1e9:
            raise InputError(f"--sample-rate is in Hz and above 0, so not {self.sample_rate:g}")
        if self.no_label and (self.label or self.class_source):
            raise InputError("--no-label cannot go with --label or --label-from")
        if self.label and self.class_source:
            raise InputError("give --label for a column, or --label-from for names, but not both")
        try:
            re.compile(self.label_pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"--label-pattern is no regular expression: {error}") from None
        try:
            "a".encode(self.encoding or "ascii")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {self.encoding!r} is unknown; give a name such as cp1251 or shift_jis"
            ) from None
        if len(self.markers) > MAX_NAMED_MARKERS:
            raise InputError(f"--missing takes at most {MAX_NAMED_MARKERS} values")

    @property
    def markers(self) -> tuple[float, ...]:
        """The numbers that `missing` names. NaN and infinity are missing in any case."""
        given = (_marker(str(value).strip()) for value in self.missing)
        return tuple(dict.fromkeys(value for value in given if abs(value) <= MAX_VALUE))

    @property
    def finds_markers(self) -> bool:
        return all(str(value).strip().lower() != "none" for value in self.missing)

    @property
    def class_source(self) -> Literal["file", "folder"] | None:
        return self.label_from or ("file" if self.label_pattern else None)


def _marker(text: str) -> float:
    try:
        return math.nan if text.lower() in _NO_NUMBERS else float(text.replace("\u2212", "-"))
    except ValueError:
        raise InputError(
            f"--missing takes numbers or none, and not {text!r}; among numbers, any word counts "
            "as missing already"
        ) from None


DEFAULT_OPTIONS = DataOptions()
LISTS = tuple(field.name for field in msgspec.structs.fields(DataOptions) if field.default == ())


def split_lists(values: dict[str, Any]) -> None:
    """A settings file may give a list as one text with commas, or as a single number."""
    for name in LISTS:
        if isinstance(values.get(name), str | int | float):
            values[name] = parts_of([str(values[name])])


def parts_of(texts: Iterable[str]) -> list[str]:
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def take_options(values: dict[str, Any]) -> DataOptions:
    """Move the data options out of a function's keyword arguments. None is the default."""
    given = {}
    for field in msgspec.structs.fields(DataOptions):
        value = values.pop(field.name, None)
        if isinstance(value, re.Pattern):
            value = value.pattern
        elif field.name == "missing" and isinstance(value, str):
            value = parts_of([value])
        elif field.name in LISTS and value is not None:
            several = isinstance(value, Iterable) and not isinstance(value, str)
            value = list(map(_plain, value if several else [value]))
        if value is not None:
            given[field.name] = _plain(value)
    try:
        return msgspec.convert(given, DataOptions)
    except msgspec.ValidationError as error:
        raise InputError(f"a data option is wrong: {error}".replace("$.", "")) from None


def _plain(value: Any) -> Any:
    """NumPy's numbers and strings as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value
