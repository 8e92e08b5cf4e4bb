"""Which devices, columns and classes are in, and why the others are not."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Protocol

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import Survey
from edgefed_common.data.names import are_positional, fold, usual_spellings
from edgefed_common.data.scale import on_another_scale
from edgefed_common.data.survey import MAX_WARNING_CHARACTERS, MAX_WARNINGS, flaw
from edgefed_common.data.table import fit_columns, other_kind
from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import FrontEnd
from edgefed_common.layout import Mask
from edgefed_common.schema import Detector, Schema, Target
from edgefed_common.task_names import TaskName
from edgefed_common.wording import listed, plural, printable, quoted
from edgefed_server.events import Notices
from edgefed_server.schema import labels
from edgefed_server.schema.abilities import needs_of, too_old
from edgefed_server.schema.categories import agree_categories, unshared_categories, with_kinds
from edgefed_server.schema.front_end import other_stream, unknown_rates
from edgefed_server.schema.markers import agree_markers
from edgefed_server.schema.scaling import FleetStatistics
from edgefed_server.schema.target import agree_target, target_statistics

_CATEGORY_SCALE = 0.5
"""The deviation of a balanced 0 or 1. A rare category's own would make its input too large."""


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    left_out: dict[str, str]
    """Why each of these devices cannot take part. A reason reads on from the device's name."""
    notices: Notices
    surveys: Mapping[str, Survey]
    """Those that had a say in the scaling and the classes."""
    constant: tuple[str, ...] = ()
    """The columns that never vary. A table goes without them, unless `keep_constant` is set."""


class Pool(Protocol):
    """The source of the figures where the devices' surveys are only outlines."""

    usual_rows: float
    """The median device's training rows, once it has been called."""

    def __call__(
        self, outlines: Mapping[str, Survey], schema: Schema
    ) -> tuple[Survey, dict[str, str]]:
        """One survey of all these devices' rows, and why some devices are not in it."""


@dataclass(frozen=True)
class Circumstances:
    """What the surveys do not say."""

    lacking: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The abilities that each agent lacks."""
    witnesses: Callable[[Schema], Mapping[str, Survey]] = lambda outline: {}
    """The server's own files, read to suit a schema. They have a say in the markers alone."""
    task: TaskName = "classification"
    front_end: FrontEnd | None = None
    detector: Detector | None = None
    """These three are what the settings ask for."""
    pool: Pool | None = None


USUAL = Circumstances()


def agree_schema(
    surveys: Mapping[str, Survey],
    fixed: Schema | None = None,
    max_weight_ratio: float = 10,
    keep_constant: bool = False,
    circumstances: Circumstances = USUAL,
) -> Agreement:
    """Fix the features, scaling and classes. Those of `fixed`, a model to continue, are kept."""
    fleet, notices = _Fleet(surveys, circumstances.lacking), Notices()
    known = fixed.classes if fixed else ()
    fleet.leave_out({name: flaw(survey) for name, survey in fleet.surveys.items()})
    task = fixed.task if fixed else circumstances.task
    front_end = fixed.front_end if fixed else circumstances.front_end
    fleet.leave_out({n: _other_rows(s, task, front_end) for n, s in fleet.surveys.items()})
    if task != "anomaly":
        fleet.leave_out(labels.other_labels(fleet.surveys, known, notices))
    heard = dict(fleet.surveys)
    constant: tuple[str, ...] = ()
    outline = fixed or replace(
        _outline(fleet), front_end=front_end, detector=circumstances.detector
    )
    if task == "regression" and not fixed:
        names = Counter(survey.label or "label" for survey in fleet.surveys.values())
        outline = replace(outline, target=Target(names.most_common(1)[0][0], 0, 0))
    fleet.leave_out_misfits(outline)
    if task == "classification":
        fleet.leave_out(labels.too_many_classes(fleet.surveys, known))
        fleet.leave_out(labels.written_otherwise(fleet.surveys, notices))
    unused = _unused_columns(fleet.surveys, outline, fixed is not None, notices)
    if not outline.vocabulary:
        notices |= dict.fromkeys(_matched_by_position(fleet.surveys, outline), "note")
        own_files = circumstances.witnesses(outline)
        witnesses = {n: s for n, s in own_files.items() if _has_features(s, outline)}
        outline = agree_markers(fleet.surveys, witnesses, outline, notices)
        fleet.leave_out_misfits(outline)
    if unknown := unknown_rates(fleet.surveys, front_end):
        doubt = "no time column or --sample-rate shows that the rate is the fleet's"
        notices[f"{listed(unknown)}: {doubt}"] = "warning"
    if circumstances.pool:
        fleet.merge(*circumstances.pool(fleet.surveys, outline))
    if target := outline.target:
        statistics = target_statistics(fleet.surveys, target, max_weight_ratio)
        fleet.leave_out(statistics.unusable(*statistics.pooled()))
        statistics = target_statistics(fleet.surveys, target, max_weight_ratio)
        outline = replace(outline, target=agree_target(statistics, target, notices))
    if not outline.vocabulary:
        statistics = FleetStatistics(fleet.surveys, outline, max_weight_ratio)
        if not fixed:
            fleet.leave_out(statistics.unusable(*statistics.pooled()))
            statistics = FleetStatistics(fleet.surveys, outline, max_weight_ratio)
        notices |= dict.fromkeys(statistics.oddities(), "warning")
        if fixed:
            notices |= dict.fromkeys(statistics.drift(fixed), "note")
            for name, survey in fleet.surveys.items():
                if text := unshared_categories(survey, fixed):
                    notices[f"{name} {text}; a continued model keeps its categories"] = "warning"
        else:
            texts = np.isin(outline.features, outline.categorical)
            outline = agree_categories(fleet.surveys, outline, max_weight_ratio, notices)
            outline, constant = _with_scaling(outline, texts, statistics, keep_constant, notices)
            # Without its constant columns, the schema no longer matches anyone by position.
            fleet.leave_out_misfits(outline)
        outline = replace(outline, ranges=statistics.ranges(outline))
    classes = labels.agree_classes(fleet.surveys, known, notices)
    if len(classes) < 2 and task == "classification":
        raise InputError(
            f"training needs at least two classes, but every row is {quoted(classes)}; "
            f"check the label column, which --label sets{fleet.reasons()}"
        )
    left_out = dict(sorted(fleet.left_out.items()))
    theirs: Notices = dict.fromkeys(_devices_warnings(heard, unused), "note")
    schema = replace(outline, classes=classes)
    return Agreement(schema, left_out, theirs | notices, fleet.surveys, constant)


def misfit(survey: Survey, schema: Schema) -> str | None:
    """Why a device cannot train with this schema, or None if it can."""
    if reason := flaw(survey) or _other_rows(survey, schema.task, schema.front_end):
        return reason
    if survey.vocabulary != schema.vocabulary:
        return f"has a vocabulary of {survey.vocabulary} tokens, not {schema.vocabulary}"
    try:
        columns = fit_columns(survey.features, survey.shape, schema)
    except InputError as error:
        unread = {*map(fold, schema.categorical)} - {*map(fold, survey.features)}
        return f"{error}{'; a column of text needs --categorical' * bool(unread)}"
    if reason := other_kind(survey.features, survey.categories, schema, columns):
        return reason
    for name, (size, usual) in on_another_scale(survey, schema).items():
        return (
            f"has column {name!r} on another scale: about {size:.3g} where the model "
            f"expects {usual:.3g}; check its unit and decimal mark"
        )
    return None


def _other_rows(survey: Survey, task: TaskName, front_end: FrontEnd | None) -> str | None:
    labels = {"classification": survey.class_counts, "regression": survey.target}
    if not labels.get(task, True):
        return f"sent no labels, which {task} needs"
    return other_stream(survey, front_end)


def _has_features(survey: Survey, schema: Schema) -> bool:
    with suppress(InputError):
        return bool(fit_columns(survey.features, survey.shape, schema))
    return False


class _Fleet:
    """The devices that are still in, by name, so that the order of arrival has no say."""

    def __init__(
        self, surveys: Mapping[str, Survey], lacking: Mapping[str, Collection[str]]
    ) -> None:
        self.surveys = dict(sorted(surveys.items()))
        self.lacking = {name: set(lacking.get(name, ())) for name in surveys}
        self.left_out: dict[str, str] = {}

    def leave_out(self, reasons: Mapping[str, str | None]) -> None:
        for name, reason in reasons.items():
            if reason:
                self.left_out[name] = reason
                del self.surveys[name]
        if not self.surveys:
            raise InputError(f"no device has data to train on{self.reasons()}")

    def merge(self, pooled: Survey, left_out: Mapping[str, str]) -> None:
        if reason := flaw(pooled):
            raise InputError(f"the sum of the devices' statistics is spoiled: it {reason}")
        self.leave_out(left_out)
        self.surveys, self.lacking = {"the fleet": pooled}, {"the fleet": set()}

    def leave_out_misfits(self, schema: Schema) -> None:
        needs = needs_of(schema)
        self.leave_out(
            {
                name: too_old(survey, self.lacking[name].intersection(needs), schema)
                or misfit(survey, schema)
                for name, survey in self.surveys.items()
            }
        )

    def reasons(self) -> str:
        return "".join(f"; {name} {reason}" for name, reason in list(self.left_out.items())[:3])


def _devices_warnings(surveys: Mapping[str, Survey], unused: list[str]) -> list[str]:
    """Less those about a column that is not used: its gaps are not filled in, as they say."""
    senders, beside_the_point = defaultdict(list), tuple(f"column {name!r}:" for name in unused)
    for name, survey in surveys.items():
        for text in dict.fromkeys(survey.warnings[:MAX_WARNINGS]):
            if not text.startswith(beside_the_point):
                senders[printable(text, MAX_WARNING_CHARACTERS)].append(name)
    return [
        text if len(names) == len(surveys) > 1 else f"{listed(names, 3)}: {text}"
        for text, names in senders.items()
    ]


def _outline(fleet: _Fleet) -> Schema:
    """The kind of row and the columns that most devices have, with no scaling yet."""
    surveys = fleet.surveys
    kinds = Counter((survey.shape[:-1], survey.vocabulary) for survey in surveys.values())
    steps, vocabulary = kind = kinds.most_common(1)[0][0]
    voters = [s.features for s in surveys.values() if (s.shape[:-1], s.vocabulary) == kind]
    named = [features for features in voters if not are_positional(features)]
    voters = named if 2 * len(named) >= len(voters) else [f for f in voters if f not in named]
    votes = Counter(fold(name) for features in voters for name in features)
    spellings = usual_spellings(Counter(name for features in voters for name in features))
    orders = Counter(tuple(map(fold, features)) for features in voters)
    keys = dict.fromkeys(key for order, _ in orders.most_common() for key in order)
    # An agent that is too old to see a column of text loses a tie over it.
    texts = Counter(fold(name) for survey in surveys.values() for name in survey.categories)
    blind = any("categories" in fleet.lacking[name] for name in surveys)
    features = tuple(
        spellings[key] for key in keys if 2 * votes[key] + (blind and key in texts) > len(voters)
    )
    if not features:
        rare = [spellings[key] for key in keys]
        raise InputError(
            f"most devices share none of the columns {quoted(rare)}; give their files one header"
        )
    width = len(features)
    scaling = ((0.0,) * width, (1.0,) * width) if vocabulary else ((), ())
    return with_kinds(Schema(features, (), *scaling, (*steps, width), vocabulary), surveys)


def _matched_by_position(surveys: Mapping[str, Survey], outline: Schema) -> list[str]:
    named = not are_positional(outline.features)
    others = [name for name, survey in surveys.items() if are_positional(survey.features) == named]
    if not others or len(outline.shape) > 1:
        return []
    return [f"matched the columns of {quoted(others)} by position, for want of a header"]


def _with_scaling(
    outline: Schema, texts: Mask, statistics: FleetStatistics, keep_constant: bool, notices: Notices
) -> tuple[Schema, tuple[str, ...]]:
    """`texts` marks the categorical features, of which some may have no category left."""
    mean, deviation = statistics.pooled()
    varies = deviation.astype(np.float32) > np.finfo(np.float32).tiny
    categories = np.array([*map(len, outline.categories)] or [0] * len(varies))
    varies |= categories > 1
    if not varies.any():
        raise InputError("no feature varies: every row has the same values")
    # A window or an image keeps its shape, and a constant that changes is an anomaly.
    keep_constant |= len(outline.shape) > 1 or bool(outline.detector)
    kept = varies | (keep_constant & ~(texts & (categories == 0)))
    constant = tuple(
        name for name, moves in zip(outline.features, varies, strict=True) if not moves
    )
    if constant and len(outline.shape) == 1:
        fate = "kept, for the model's sake," if keep_constant else "left out"
        notices[f"{fate} columns that never vary in the fleet: {quoted(constant, 20)}"] = "note"
    features = tuple(name for name, keep in zip(outline.features, kept, strict=True) if keep)
    scale = np.where(texts, _CATEGORY_SCALE, np.where(varies, deviation, 1))
    shape = (*outline.shape[:-1], len(features))
    scaling = tuple(mean[kept].tolist()), tuple(scale[kept].tolist())
    parts = (outline.markers, outline.categories, outline.shares)
    more: list[Any] = [own if any(own := tuple(compress(part, kept))) else () for part in parts]
    scaled = Schema(features, (), *scaling, shape, 0, *more)
    same = {name: getattr(outline, name) for name in ("front_end", "target", "detector")}
    return replace(scaled, **same), constant


def _unused_columns(
    surveys: Mapping[str, Survey], outline: Schema, continued: bool, notices: Notices
) -> list[str]:
    """Name the columns that devices have and the model will not."""
    holders = defaultdict(list)
    for name, survey in surveys.items():
        used = set(fit_columns(survey.features, survey.shape, outline))
        for index, column in enumerate(survey.features):
            if index not in used:
                holders[column].append(name)
    names = sorted({name for names in holders.values() for name in names})
    if not holders:
        return []
    text = f"the model does without {quoted([*holders])}, which {listed(names)} can give: "
    if continued:
        notices[text + "it keeps the features of the run that it continues"] = "note"
        return [*holders]
    # One device's extra columns are its own affair. More may mean that the others have lost them.
    missed = [c for c in holders if len(holders[c]) > 1 or 2 * len(holders[c]) >= len(surveys)]
    grave = 4 * len(missed) >= len(missed) + len(outline.features)
    advice = "mend those files, or --drop them"
    if any(column in survey.categories for column in holders for survey in surveys.values()):
        advice = "give every agent --categorical, and upgrade any that lacks the flag"
    notices[
        f"{text}{listed(sorted(surveys.keys() - set(names)) or ['most devices'])} cannot, which "
        f"leaves {plural(len(outline.features), 'feature')}; {advice}"
    ] = "objection" if grave else "warning"
    return [*holders]
