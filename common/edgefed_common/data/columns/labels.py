"""Where the rows' classes come from: a column, several one-hot columns, or the files' names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np

from edgefed_common.data.columns.column import Column, find_column
from edgefed_common.data.columns.header import LABEL_NAMES
from edgefed_common.data.columns.one_hot import (
    Scan,
    named_after,
    one_hot_groups,
    prefix_of,
    stem_of,
)
from edgefed_common.data.names import are_positional, class_name, fold, tidy
from edgefed_common.data.notes import Notes
from edgefed_common.data.reading import ReadSpec
from edgefed_common.data.remarks import QuantityError, QuotingError, private, remark_of
from edgefed_common.errors import InputError
from edgefed_common.wording import quoted

_LIKELY_LABELS = ("target", "category", "activity", "species", "outcome", "classification")
_LIKELY_FLAGS = ("anomaly", "fault", "failure", "alarm")
_OTHERS = "; a quantity needs --task regression, and rows without labels --no-label"
_ADVICE = "name it with --label, or give --label-from file or folder if each holds one class"


@dataclass(frozen=True)
class Label:
    name: str
    named: bool
    """Whether the name is the data's own."""
    columns: tuple[str, ...] = ()
    """One, several that are one-hot, or none where each file's name gives its class."""
    classes: tuple[str, ...] = ()
    """The class that each one-hot column stands for."""


def _column_label(column: Column) -> Label:
    return Label(column.name, not are_positional([column.name]), (column.name,))


def _one_hot_label(names: Sequence[str], columns: Sequence[Column]) -> Label:
    stem, start = stem_of(names), len(prefix_of(names))
    classes = [str(n) if are_positional(names) else x[start:] for n, x in enumerate(names)]
    free = stem and all(fold(column.name) != fold(stem) for column in columns)
    return Label(stem if free else "label", bool(free), tuple(names), tuple(classes))


def named_label(columns: list[Column], dropped: list[Column], spec: ReadSpec) -> Label | None:
    """The label that the user chose, or that has a label's name."""
    options = spec.options
    if options.class_source:
        return Label("label", named=False)
    if options.label:
        chosen = _chosen(options.label, columns, spec.name)
        if any(column in dropped for column in chosen):
            raise InputError(f"{options.label!r} is the label, so it cannot be dropped")
    else:
        kept = [column for column in columns if column not in dropped]
        alone = ([c] for name in LABEL_NAMES for c in kept if fold(c.name) == name)
        several = (group for name in LABEL_NAMES if len(group := named_after(name, kept)) > 1)
        chosen = next(chain(alone, several), [])
    if len(chosen) > 1:
        return _one_hot_label([column.name for column in chosen], columns)
    return _column_label(chosen[0]) if chosen else None


def target_label(columns: list[Column], dropped: list[Column], spec: ReadSpec) -> Label | None:
    """That of a task without classes. It is never guessed from a column's place or cells."""
    options = spec.options
    if spec.task == "anomaly" and not (options.label or options.class_source):
        return None
    label = named_label(columns, dropped, spec)
    named = [column for column in columns if column.words == "target" and column not in dropped]
    if not (label := label or (_column_label(named[0]) if named else None)):
        raise InputError(f"regression needs the column of {spec.name} to predict; give --label")
    if label.classes:
        raise InputError(f"--task {spec.task} takes one label column, and not one-hot ones")
    own = next((column for column in columns if column.name in label.columns), None)
    if spec.task == "regression" and own and not own.numeric:
        raise QuotingError(
            private(f"column {own.name!r}", "the label column")
            + f" of {spec.name} holds text, and regression predicts a number"
        )
    return label


def is_verdict(column: Column) -> bool:
    """Whether it has a label's name. As a feature, it would raise the very alarms that it names."""
    return fold(column.name) in (*LABEL_NAMES, "anomaly", "is_anomaly", "changepoint")


def _chosen(text: str, columns: list[Column], file: str) -> list[Column]:
    """A column's name, or else the names of one-hot columns, or what they begin with."""
    if all(fold(column.name) != fold(text) for column in columns):
        if len(group := named_after(text.rstrip("_*"), columns)) > 1:
            return group
        if len(names := list(filter(str.strip, text.split(",")))) > 1:
            group = list(dict.fromkeys(find_column(name, columns, file) for name in names))
            if not all(column.binary for column in group):
                raise InputError(f"--label {text} names several columns, not all of 0s and 1s")
            return group
    return [find_column(text, columns, file)]


def guess_label(columns: list[Column], file: str, scan: Scan, notes: Notes) -> Label:
    possible = [c for c in columns if c.in_every_file] or columns
    if likely := [c for c in possible if c.like_classes and c.words in _LIKELY_LABELS]:
        return _column_label(likely[-1])
    groups = [
        list(group)
        for group in one_hot_groups(columns, scan)
        # On a healthy machine, "running" is always 1, and "fault" and "door" always 0.
        if sum(map(bool, group.values())) > 1 or fold(list(group)[-1]) not in _LIKELY_FLAGS
    ]
    first = [group for group in groups if fold(stem_of(group)) in _LIKELY_LABELS]
    first += [
        group
        for group in groups[::-1]
        if possible[-1].name in group or group[-1] == columns[-1].name
    ]
    if not first:
        grouped = {name for group in groups for name in group}
        if column := _guess_column(
            [c for c in possible if c.name not in grouped], possible, file, scan, notes
        ):
            for group in groups[-1:]:
                notes.say(
                    f"the one-hot columns {quoted(group)} are not the label; if they should be, "
                    "name them all with --label A,B,C"
                )
            return _column_label(column)
    if first or len(groups) == 1:
        names = (first or groups)[0]
        notes.say(f"took the one-hot columns {quoted(names)} as the label; --label names another")
        return _one_hot_label(names, columns)
    if any(column.words == "target" and column.numeric and column.filled for column in columns):
        raise QuantityError(
            remark_of(
                f"column 'target' of {file} is a quantity and not classes; predict it with "
                "--task regression"
            )
        )
    why = f": its last column, {possible[-1].name!r}, holds no classes" if possible else ""
    raise QuotingError(
        f"{file} has no label column" + private(why) + f"; add one, {_ADVICE}{_OTHERS}"
    )


def _guess_column(
    columns: list[Column], every: list[Column], file: str, scan: Scan, notes: Notes
) -> Column | None:
    possible = [column for column in columns if column.like_classes]
    texts = [column for column in possible if not column.numeric]
    last = every[-1] if possible and possible[-1] is every[-1] else None
    if last and last.numeric and _is_dead_channel(last, every, scan):
        last = None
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
        return None
    # A last column that never varies is more likely a dead sensor than a label.
    varied = last and (len(set(last.filled)) > 1 or all(len(set(c.filled)) == 1 for c in texts))
    label = last if last and (varied or last.textual) else texts[-1]
    advice = "--label names another"
    if label.binary and len(every) > 1 and (beside := every[every.index(label) - 1]).binary:
        if beside.words in _LIKELY_FLAGS and label.words not in _LIKELY_FLAGS:
            label, beside = beside, label
        if beside.values.any() or label is not last:
            advice += f", and if {beside.name!r} is a label too, leave it out with --drop"
    elif label.numeric and len(set(label.files)) > 1:
        advice += ", and --label-from takes each file's class from its name"
    notes.say(f"took column {label.name!r} as the label; {advice}")
    return label


def _is_dead_channel(last: Column, columns: list[Column], scan: Scan) -> bool:
    """Whether it is the last of a numbered series, as m37 after m36, and has one value only."""
    stems = {re.sub(r"\d+$", "#", column.name) for column in columns[-2:]}
    if len(columns) < 2 or len(stems) > 1 or stems == {"#"} or are_positional([last.name]):
        return False
    value = last.values[:1]
    return all(np.isin(part[~np.isnan(part)], value).all() for part in scan([last.name]))


def restating(label: Label, rest: list[Column], every: list[Column], scan: Scan) -> list[str]:
    """The columns among `rest` that say the label again."""
    if not label.columns:
        return [column.name for column in rest if fold(column.name) in LABEL_NAMES]
    (own, *others) = (column for column in every if column.name in label.columns)
    if others:
        return []
    twins = {column.name: _twin_class(column, own) for column in rest if column.binary}
    named = {name for name, twin in twins.items() if twin and _is_named_for(name, twin, own)}
    distinct = len(set(twins.values()) - {""})
    if not (named or distinct > 2 or own.binary):
        return []
    names = {column.name for column in rest}
    for group in one_hot_groups([c for c in every if c is own or c.name in names], scan):
        if named & group.keys() or len({twins.get(name, "") for name in group} - {""}) > 2:
            return [name for name in group if name != own.name]
        if group.get(own.name) and own.words not in (*LABEL_NAMES, *_LIKELY_LABELS):
            return [name for name, count in group.items() if count and name != own.name]
    return []


def _twin_class(column: Column, label: Column) -> str:
    """The class in whose rows, and in no others, a column is 1."""
    if len(column.cells) != len(label.cells):
        return ""
    ones, zeros = (set(compress(label.cells, column.numbers == value)) for value in (1, 0))
    return fold(class_name(tidy(*ones))) if len(ones) == 1 and not ones & zeros else ""


def _is_named_for(column: str, class_: str, label: Column) -> bool:
    """As `walk` and `is_walk` are. A number is too weak a sign without the label's name."""
    stem = rf"{re.escape(fold(label.name))}[\W_]" if label.numeric else r"(?:.*[\W_])?"
    return bool(re.fullmatch(stem + re.escape(class_), fold(column)))
