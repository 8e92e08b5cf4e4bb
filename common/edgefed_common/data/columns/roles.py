"""Which column is the label, which are features, and which are left out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.cells import is_flag, is_missing, is_moment, is_number, numbers
from edgefed_common.data.columns.header import LABEL_NAMES
from edgefed_common.data.names import are_positional, fold, match_columns, positional_name
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import InputError, suggestion
from edgefed_common.schema import Schema
from edgefed_common.wording import quoted

_LIKELY_LABELS = ("target", "category", "activity", "species", "outcome", "classification")
_ID = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|idx|unnamed \d+|index level \d+|level 0|(row|record|serial)"
    r"( (no|nr|num|number|index))?|seq|sequence|user|subject|participant|device"
)
_TIME = re.compile(r"(.* )?(timestamp|time stamp|datetime|date)( .*)?|unix ?time( .*)?")
_PERHAPS_TIME = re.compile(r"(.* )?(time|uptime|elapsed|millis|micros)( .*)?|t|ts|epoch")
_NOTE = re.compile(r"(note|comment|remark|description|message)s?")
_ENOUGH_ROWS = 20


@dataclass(frozen=True)
class Roles:
    features: list[str]
    label: str | None = None
    group: str | None = None
    times: Sequence[str] = ()


@dataclass(frozen=True)
class Column:
    """A column's name and its first cells."""

    name: str
    cells: Sequence[str]
    mark: str
    first: bool
    in_every_file: bool

    @cached_property
    def words(self) -> str:
        spaced = re.sub(r"(?<=[a-z]{2})(?=I[Dd]$)", " ", self.name)
        return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if not is_missing(cell)]

    @cached_property
    def numeric(self) -> bool:
        """Distinct values decide, so that a sensor's one fault message cannot outvote it."""
        distinct = set(self.filled)
        return 2 * sum(map(is_number, distinct)) >= len(distinct)

    @cached_property
    def values(self) -> NDArray[np.float64]:
        values = numbers(self.filled, self.mark, range(len(self.filled)), "", Notes())
        return values[~np.isnan(values)]

    @property
    def whole(self) -> bool:
        return bool((self.values % 1 == 0).all())

    @property
    def textual(self) -> bool:
        return not self.numeric or (bool(self.filled) and all(map(is_flag, self.filled)))

    @property
    def like_classes(self) -> bool:
        few = len(set(self.filled)) <= max(_ENOUGH_ROWS, len(self.filled) // 2)
        return few and (self.whole if self.numeric else not self.measured)

    @property
    def measured(self) -> bool:
        """Whether the cells are numbers with a unit, such as 21.5 C."""
        units = sum(bool(re.match(r"\D?-?\d+[.,]\d+\s*\D+$", cell)) for cell in self.filled)
        return 2 * units > len(self.filled)

    @cached_property
    def is_time(self) -> bool:
        if 2 * sum(map(is_moment, self.filled)) > len(self.filled) or _TIME.fullmatch(self.words):
            return True
        if not self.numeric or not len(self.values):
            return False
        steps = np.diff(self.values)
        rising = len(steps) >= 4 and (steps > 0).mean() > 0.9
        unix = any(1e9 < self.values[0] / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))
        hinted = bool(_PERHAPS_TIME.fullmatch(self.words))
        return (hinted and (unix or bool(rising))) or (unix and bool(rising))

    def is_notes(self, named: bool) -> bool:
        in_margin = named and are_positional([self.name]) and 2 * len(self.filled) < len(self.cells)
        titled = bool(_NOTE.fullmatch(self.words)) and not (self.numeric and self.filled)
        return in_margin or titled

    def is_id(self, named: bool) -> bool:
        if self.numeric and not self.whole:
            return False
        if _ID.fullmatch(self.words) or (named and self.first and are_positional([self.name])):
            return True
        steps = np.diff(self.values)
        return self.first and len(steps) >= _ENOUGH_ROWS and bool((steps == 1).mean() > 0.9)


def training_roles(
    columns: list[Column], file: str, options: DataOptions, group_by: str | None, notes: Notes
) -> Roles:
    by_name = {fold(column.name): column for column in columns}
    label = _find(options.label, by_name, file) if options.label else None
    group = _find(group_by, by_name, file) if group_by else None
    dropped = [_find(name, by_name, file) for name in options.drop]
    if label and label in dropped:
        raise InputError(f"{options.label!r} is the label, so it cannot be dropped")
    if not label:
        label = next(
            (
                by_name[name]
                for name in LABEL_NAMES
                if name in by_name and by_name[name] not in dropped
            ),
            None,
        )
    rest = [column for column in columns if column not in (label, group)]
    times = [column.name for column in rest if column.is_time]
    rest = _measurements([column for column in rest if column not in dropped], columns, notes)
    label = label or _guess_label(rest, file, notes)
    for column in rest:
        if column is not label and not column.numeric:
            unit = re.match(r"\W?-?\d[\d.,]*\s*\D+$|\W\d[\d.,]*$", column.filled[0])
            kind = "numbers with a unit" + private(f", such as {column.filled[0][:40]!r}")
            notes.say(f"left out column {column.name!r}: it holds " + (kind if unit else "text"))
    features = [column.name for column in rest if column is not label and column.numeric]
    if not features:
        raise QuotingError(
            f"{file} has no column of numbers beside its label"
            + private(f" {label.name!r}{notes.first(3).full}")
        )
    return Roles(features, label.name, group.name if group else None, times)


def prediction_roles(columns: list[Column], file: str, schema: Schema) -> Roles:
    names = [column.name for column in columns]
    if are_positional(names) or are_positional(schema.features):
        usable = [column for column in _measurements(columns, columns, Notes()) if column.numeric]
        all_there = set(schema.features) <= set(names) and len(usable) != len(schema.features)
        if len(usable) == len(schema.features) + 1 and usable[-1].like_classes and not all_there:
            usable.pop()
        if len(usable) == len(schema.features):
            return Roles([column.name for column in usable])
        if are_positional(names) and not all_there:
            names = [column.name for column in usable]
    try:
        return Roles([names[index] for index in match_columns(names, schema.features)])
    except InputError as error:
        raise InputError(f"{file} {error}") from None


def _find(name: str, by_name: Mapping[str, Column], file: str) -> Column:
    names = [column.name for column in by_name.values()]
    key = fold(name)
    if key not in by_name and key.isdecimal() and are_positional(names):
        key = positional_name(int(key) - 1)
    if key in by_name:
        return by_name[key]
    if are_positional(names):
        hint = f"it has no header, so give a column's number, from 1 to {len(names)}"
        raise InputError(f"no column {name!r} in {file}; {hint}")
    hint = suggestion(name, names) or f"; it has {quoted(names, 30)}"
    raise QuotingError(f"no column {name!r} in {file}" + private(hint))


def _measurements(columns: list[Column], every: list[Column], notes: Notes) -> list[Column]:
    """The columns that say something about a row, and not merely which row it is."""
    named = not are_positional(column.name for column in every)
    kept = []
    for column in columns:
        if (
            not column.filled
            and are_positional([column.name])
            and (named or column is every[-1] or column.first)
        ):
            continue  # A margin, or a separator at the end of each line.
        if column.is_time:
            notes.say(f"left out column {column.name!r}: it holds dates or times")
        elif column.is_id(named):
            unnamed = named and are_positional([column.name])
            which = "the unnamed first column" if unnamed else f"column {column.name!r}"
            notes.say(f"left out {which}: it is an index or an id, which could leak the label")
        elif column.is_notes(named):
            notes.say(f"left out column {column.name!r}: it holds free text")
        else:
            kept.append(column)
    return kept


def _guess_label(columns: list[Column], file: str, notes: Notes) -> Column:
    columns = [column for column in columns if column.in_every_file] or columns
    possible = [column for column in columns if column.like_classes]
    likely = [column for column in possible if column.words in _LIKELY_LABELS]
    texts = [column for column in possible if not column.numeric]
    last = columns[-1] if possible and possible[-1] is columns[-1] else None
    if likely:
        return likely[-1]
    if texts == [last]:
        return texts[0]
    if not texts and not last:
        texts = [column for column in possible if column.textual]
    if len(texts) > 1 and not last:
        names = private(quoted([column.name for column in texts]), f"{len(texts)} columns")
        raise QuotingError(
            "any of " + names + f" in {file} could be the label; name it with --label"
        )
    if not texts and not last:
        why = f": its last column, {columns[-1].name!r}, holds no classes" if columns else ""
        raise QuotingError(
            f"{file} has no label column" + private(why) + "; add one, or name it with --label"
        )
    # A last column that never varies is more likely a dead sensor than a label.
    varied = last and (len(set(last.filled)) > 1 or all(len(set(c.filled)) == 1 for c in texts))
    label = last if last and (varied or last.textual) else texts[-1]
    notes.say(f"took column {label.name!r} as the label; --label names another")
    return label
