"""Which column is the label, which are features, and which are left out."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from edgefed_common.data.columns.column import Column, find_column
from edgefed_common.data.columns.labels import (
    Label,
    guess_label,
    is_verdict,
    named_label,
    restating,
    target_label,
)
from edgefed_common.data.columns.one_hot import Scan
from edgefed_common.data.names import are_positional, match_columns
from edgefed_common.data.notes import Notes
from edgefed_common.data.reading import ReadSpec
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_common.wording import quoted


@dataclass(frozen=True)
class Roles:
    features: list[str]
    label: Label | None = None
    group: str | None = None
    times: Sequence[str] = ()
    categorical: Sequence[str] = ()
    """Those of the features that have categories."""
    test_group: str | None = None
    series: Sequence[str] = ()
    """A change in any of these columns begins a series."""
    clock: Sequence[str] = ()
    """Those of `times` that --drop does not name."""


def training_roles(columns: list[Column], spec: ReadSpec, scan: Scan, notes: Notes) -> Roles:
    file, options = spec.name, spec.options
    series = {name: find_column(name, columns, file).name for name in spec.columns}
    dropped = [find_column(name, columns, file) for name in options.drop]
    categorical = [find_column(name, columns, file) for name in options.categorical]
    classifying = spec.task == "classification"
    label = (named_label if classifying else target_label)(columns, dropped, spec)
    for column in categorical:
        if column in dropped or (label and column.name in label.columns):
            other = "--drop leaves it out" if column in dropped else "it is the label (--label)"
            raise InputError(f"--categorical cannot make {column.name!r} a feature: {other}")
    rest = [
        c
        for c in columns
        if c.name not in series.values() and not (label and c.name in label.columns)
    ]
    rest = [column for column in rest if column not in categorical]
    times = [column.name for column in rest if column.is_time]
    rest = _measurements([column for column in rest if column not in dropped], columns, notes)
    if classifying:
        label = label or guess_label(rest, file, scan, notes)
        rest = [column for column in rest if column.name not in label.columns]
        if copies := restating(label, rest, columns, scan):
            notes.say(f"left out {quoted(copies)}, which would give the label away")
    elif copies := [c.name for c in rest if spec.task == "anomaly" and is_verdict(c)]:
        notes.say(f"left out {quoted(copies)}, named like a label; --label scores by such a column")
    names = [column.name for column in categorical]
    kept = {*names, *_features([column for column in rest if column.name not in copies], notes)}
    features = [column.name for column in columns if column.name in kept]
    if not features:
        raise QuotingError(
            f"{file} has no column of numbers beside its label"
            + private((f" {label.name!r}" if label else "") + notes.first(3).full)
        )
    group, test_group = (series.get(name or "") for name in (spec.group_by, spec.test_by))
    clock = [name for name in times if all(column.name != name for column in dropped)]
    return Roles(features, label, group, times, names, test_group, [*series.values()], clock)


def _features(columns: list[Column], notes: Notes) -> list[str]:
    for column in columns:
        if not column.numeric:
            unit = re.match(r"\W?-?\d[\d.,]*+\s*+\D+$|\W\d[\d.,]*$", column.filled[0])
            kind = "numbers with a unit" + private(f", such as {column.filled[0][:40]!r}")
            text = f"text; --categorical {shlex.quote(column.name)} makes it a feature"
            notes.say(f"left out column {column.name!r}: it holds " + (kind if unit else text))
    features = [column for column in columns if column.numeric]
    for doubt, names in {
        "rising as steadily as a clock or a counter": [c.name for c in features if c.steady],
        "beginning with one value in each file": [c.name for c in features if c.tells_files_apart],
    }.items():
        if names:
            notes.say(
                f"kept {quoted(names)}, though {doubt}, which could leak the label; "
                "--drop leaves a column out"
            )
    if names := [column.name for column in features if column.named_as_clock]:
        notes.say(
            f"kept {quoted(names)}, which does not rise as a clock does; if it is the rows' time, "
            "sort them by it, or leave it out with --drop"
        )
    return [column.name for column in features]


def prediction_roles(columns: list[Column], spec: ReadSpec, schema: Schema) -> Roles:
    series, clock = [], []
    if schema.front_end or schema.detector:
        series = [find_column(name, columns, spec.name).name for name in spec.columns]
        dropped = [find_column(name, columns, spec.name) for name in spec.options.drop]
        clock = [c.name for c in columns if (c.is_time or c.named_as_clock) and c not in dropped]
    rest = [c for c in columns if c.name not in series or c.name in schema.features]
    features = _matching(rest, spec.name, schema)
    categorical = list(compress(features, schema.categories))
    clock = [name for name in clock if name not in features]
    return Roles(features, categorical=categorical, series=series, clock=clock)


def _matching(columns: list[Column], file: str, schema: Schema) -> list[str]:
    names = [column.name for column in columns]
    if are_positional(names) or are_positional(schema.features):
        usable = _measurements(columns, columns, Notes())
        usable = [column for column in usable if column.numeric or schema.categories]
        all_there = set(schema.features) <= set(names) and len(usable) != len(schema.features)
        if len(usable) == len(schema.features) + 1 and usable[-1].like_classes and not all_there:
            usable.pop()
        if len(usable) == len(schema.features):
            return [column.name for column in usable]
        if are_positional(names) and not all_there:
            names = [column.name for column in usable]
    try:
        return [names[index] for index in match_columns(names, schema.features)]
    except InputError as error:
        raise InputError(f"{file} {error}") from None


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
