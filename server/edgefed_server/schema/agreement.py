"""Which devices, columns and classes are in, and why the others are not."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgefed_common.data import Survey
from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.data.limits import MAX_CLASSES
from edgefed_common.data.names import are_positional, fold, natural_order, usual_spellings
from edgefed_common.data.survey import MAX_WARNING_CHARACTERS, MAX_WARNINGS, flaw
from edgefed_common.data.table import fit_columns
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_common.wording import listed, printable, quoted
from edgefed_server.schema.scaling import OTHER_SCALE, FleetStatistics


@dataclass(frozen=True)
class Agreement:
    schema: Schema
    left_out: dict[str, str]
    """Why each of these devices cannot take part. A reason reads on from the device's name."""
    notices: list[str]


def agree_schema(
    surveys: Mapping[str, Survey], fixed: Schema | None = None, max_weight_ratio: float = 10
) -> Agreement:
    """Fix the features, scaling and classes. Those of `fixed`, a model to continue, are kept."""
    fleet = _Fleet(surveys)
    fleet.leave_out({name: flaw(survey) for name, survey in fleet.surveys.items()})
    notices = _devices_warnings(fleet.surveys)
    outline = fixed or _outline(fleet.surveys, notices)
    fleet.leave_out({name: misfit(survey, outline) for name, survey in fleet.surveys.items()})
    fleet.leave_out(_too_many_classes(fleet.surveys, outline))

    if not outline.vocabulary:
        notices += _matched_by_position(fleet.surveys, outline)
        statistics = FleetStatistics(fleet.surveys, outline, max_weight_ratio)
        if not fixed:
            fleet.leave_out(statistics.unusable(*statistics.pooled()))
            statistics = FleetStatistics(fleet.surveys, outline, max_weight_ratio)
        notices += statistics.oddities()
        if fixed:
            notices += statistics.drift(fixed)
        else:
            outline = _with_scaling(outline, statistics, notices)
            # Without its constant columns, the schema no longer matches anyone by position.
            fleet.leave_out({name: misfit(s, outline) for name, s in fleet.surveys.items()})

    classes = _classes(fleet.surveys, outline.classes)
    if fixed and len(classes) > len(fixed.classes):
        notices.append(f"the model gains new classes: {quoted(classes[len(fixed.classes) :])}")
    notices += _numbered_beside_named(fleet.surveys, classes)
    if len(classes) < 2:
        raise InputError(
            f"training needs at least two classes, but every row is {quoted(classes)}; "
            f"check the label column, which --label sets{fleet.reasons()}"
        )
    schema = Schema(
        outline.features, classes, outline.mean, outline.scale, outline.shape, outline.vocabulary
    )
    return Agreement(schema, dict(sorted(fleet.left_out.items())), notices)


def misfit(survey: Survey, schema: Schema) -> str | None:
    """Why a device cannot train with this schema, or None if it can."""
    if reason := flaw(survey):
        return reason
    if survey.vocabulary != schema.vocabulary:
        return f"has a vocabulary of {survey.vocabulary} tokens, not {schema.vocabulary}"
    try:
        columns = fit_columns(survey.features, survey.shape, schema)
    except InputError as error:
        return str(error)
    if schema.vocabulary or not schema.mean:
        return None
    for name, column, mean, scale in zip(
        schema.features, columns, schema.mean, schema.scale, strict=True
    ):
        size, usual = survey.magnitude[column], float(np.hypot(mean, scale))
        far = abs(survey.mean[column] - mean) > FAR_DEVIATIONS * scale
        if far and survey.variance[column] and not 1 / OTHER_SCALE < size / usual < OTHER_SCALE:
            return (
                f"has column {name!r} on another scale: about {size:.3g} where the model "
                f"expects {usual:.3g}; check its unit and decimal mark"
            )
    return None


class _Fleet:
    """The devices that are still in, by name, so that the order of arrival has no say."""

    def __init__(self, surveys: Mapping[str, Survey]) -> None:
        self.surveys = dict(sorted(surveys.items()))
        self.left_out: dict[str, str] = {}

    def leave_out(self, reasons: Mapping[str, str | None]) -> None:
        for name, reason in reasons.items():
            if reason:
                self.left_out[name] = reason
                del self.surveys[name]
        if not self.surveys:
            raise InputError(f"no device has data to train on{self.reasons()}")

    def reasons(self) -> str:
        return "".join(f"; {name} {reason}" for name, reason in list(self.left_out.items())[:3])


def _devices_warnings(surveys: Mapping[str, Survey]) -> list[str]:
    senders = defaultdict(list)
    for name, survey in surveys.items():
        for text in dict.fromkeys(survey.warnings[:MAX_WARNINGS]):
            senders[printable(text, MAX_WARNING_CHARACTERS)].append(name)
    return [
        text if len(names) == len(surveys) > 1 else f"{listed(names, 3)}: {text}"
        for text, names in senders.items()
    ]


def _outline(surveys: Mapping[str, Survey], notices: list[str]) -> Schema:
    """The kind of row and the columns that most devices have, with no scaling yet."""
    kinds = Counter((survey.shape[:-1], survey.vocabulary) for survey in surveys.values())
    steps, vocabulary = kind = kinds.most_common(1)[0][0]
    voters = [s.features for s in surveys.values() if (s.shape[:-1], s.vocabulary) == kind]
    named = [features for features in voters if not are_positional(features)]
    voters = named if 2 * len(named) >= len(voters) else [f for f in voters if f not in named]
    votes = Counter(fold(name) for features in voters for name in features)
    spellings = usual_spellings(Counter(name for features in voters for name in features))
    orders = Counter(tuple(map(fold, features)) for features in voters)
    keys = dict.fromkeys(key for order, _ in orders.most_common() for key in order)
    features = tuple(spellings[key] for key in keys if 2 * votes[key] > len(voters))
    rare = [spellings[key] for key in keys if 2 * votes[key] <= len(voters)]
    if not features:
        raise InputError(
            f"most devices share none of the columns {quoted(rare)}; give their files one header"
        )
    if rare:
        notices.append(f"left out columns that half of the devices or more lack: {quoted(rare)}")
    width = len(features)
    scaling = ((0.0,) * width, (1.0,) * width) if vocabulary else ((), ())
    return Schema(features, (), *scaling, (*steps, width), vocabulary)


def _matched_by_position(surveys: Mapping[str, Survey], outline: Schema) -> list[str]:
    named = not are_positional(outline.features)
    others = [name for name, survey in surveys.items() if are_positional(survey.features) == named]
    if not others or len(outline.shape) > 1:
        return []
    return [f"matched the columns of {quoted(others)} by position, for want of a header"]


def _with_scaling(outline: Schema, statistics: FleetStatistics, notices: list[str]) -> Schema:
    mean, deviation = statistics.pooled()
    varies = deviation.astype(np.float32) > np.finfo(np.float32).tiny
    if not varies.any():
        raise InputError("no feature varies: every row has the same values")
    kept = varies | (len(outline.shape) > 1)  # A window or an image keeps its shape.
    if constant := [name for name, keep in zip(outline.features, kept, strict=True) if not keep]:
        notices.append(f"left out columns that never vary in the fleet: {quoted(constant, 20)}")
    features = tuple(name for name, keep in zip(outline.features, kept, strict=True) if keep)
    scale = np.where(varies, deviation, 1)
    shape = (*outline.shape[:-1], len(features))
    return Schema(features, (), tuple(mean[kept].tolist()), tuple(scale[kept].tolist()), shape)


def _too_many_classes(surveys: Mapping[str, Survey], outline: Schema) -> dict[str, str]:
    known = set(map(fold, outline.classes))
    reasons = {}
    for name in sorted(surveys, key=lambda name: len(surveys[name].class_counts)):
        together = known.union(map(fold, surveys[name].class_counts))
        if len(together) > MAX_CLASSES:
            reasons[name] = f"has labels that take the fleet past {MAX_CLASSES:,} classes"
        else:
            known = together
    return reasons


def _classes(surveys: Mapping[str, Survey], known: tuple[str, ...]) -> tuple[str, ...]:
    spellings = usual_spellings(Counter(name for s in surveys.values() for name in s.class_counts))
    new = spellings.keys() - set(map(fold, known))
    return (*known, *sorted((spellings[key] for key in sorted(new)), key=natural_order))


def _numbered_beside_named(surveys: Mapping[str, Survey], classes: tuple[str, ...]) -> list[str]:
    """Labels of 0, 1, 2 on one device most likely mean the classes that the others spell out."""
    numbering = [name for name, s in surveys.items() if all(map(str.isdecimal, s.class_counts))]
    others = (c for name, s in surveys.items() if name not in numbering for c in s.class_counts)
    words = [name for name in classes if not name.isdecimal()]
    if not (numbering and words) or any(map(str.isdecimal, others)):
        return []
    return [
        f"{listed(numbering)}: the labels are numbers, and share no class with {quoted(words, 3)}, "
        f"so the model has {len(classes):,} classes; if they mean the same, write them the same"
    ]
