"""Which column is the label, which are features, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from edgefed_common.data.columns.column import Column, find_column
from edgefed_common.data.columns.labels import Label, guess_label, named_label, restating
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


def training_roles(columns: list[Column], spec: ReadSpec, scan: Scan, notes: Notes) -> Roles:
    file, options = spec.name, spec.options
    group = find_column(spec.group_by, columns, file) if spec.group_by else None
    dropped = [find_column(name, columns, file) for name in options.drop]
    label = named_label(columns, dropped, spec)
    rest = [c for c in columns if c is not group and not (label and c.name in label.columns)]
    times = [column.name for column in rest if column.is_time]
    rest = _measurements([column for column in rest if column not in dropped], columns, notes)
    label = label or guess_label(rest, file, scan, notes)
    rest = [column for column in rest if column.name not in label.columns]
    if copies := restating(label, rest, columns, scan):
        notes.say(f"left out {quoted(copies)}, which would give the label away")
    features = _features([column for column in rest if column.name not in copies], notes)
    if not features:
        raise QuotingError(
            f"{file} has no column of numbers beside its label"
            + private(f" {label.name!r}{notes.first(3).full}")
        )
    return Roles(features, label, group.name if group else None, times)


def _features(columns: list[Column], notes: Notes) -> list[str]:
    for column in columns:
        if not column.numeric:
            unit = re.match(r"\W?-?\d[\d.,]*+\s*+\D+$|\W\d[\d.,]*$", column.filled[0])
            kind = "numbers with a unit" + private(f", such as {column.filled[0][:40]!r}")
            notes.say(f"left out column {column.name!r}: it holds " + (kind if unit else "text"))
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
    return [column.name for column in features]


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
