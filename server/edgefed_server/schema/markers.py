"""The values that mean "no reading" throughout the fleet."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import Survey
from edgefed_common.data.limits import MAX_MARKERS
from edgefed_common.data.markers import marker_text
from edgefed_common.data.table import fit_columns
from edgefed_common.schema import Schema
from edgefed_common.wording import listed, quoted
from edgefed_server.events import Notices

Surveys = Mapping[str, Survey]

_MOST_NOTICES = 10


def agree_markers(
    surveys: Surveys, witnesses: Surveys, outline: Schema, notices: Notices
) -> Schema:
    """Those that the outline has, and those that devices or the server's files found or were told.

    A value becomes a marker if more have it as one than have it within their measurements. So one
    device can neither spoil another's column, nor keep the rest of the fleet from being protected.
    """
    claims: dict[tuple[int, float], list[str]] = defaultdict(list)
    for name, survey in {**surveys, **witnesses}.items():
        for claim in dict.fromkeys(_unknown_markers(survey, outline)):
            claims[claim].append(name)
    if not claims:
        return outline
    columns = {name: fit_columns(s.features, s.shape, outline) for name, s in surveys.items()}
    markers = [list(own) for own in outline.markers or [()] * len(outline.features)]
    gained, disputes = defaultdict(list), defaultdict(list)
    for (feature, value), names in sorted(claims.items(), key=lambda c: (-len(c[1]), c[0])):
        others = (name for name in surveys if name not in names)
        against = [n for n in others if _is_measured(value, surveys[n], columns[n][feature])]
        if len(markers[feature]) < MAX_MARKERS and _is_new(value, markers[feature]):
            if taken := len(names) > len(against):
                markers[feature].append(value)
                gained[value].append(outline.features[feature])
            if against:
                disputes[value, listed(names), listed(against), taken].append(feature)
    for value, features in sorted(gained.items())[:_MOST_NOTICES]:
        text = f'the model takes {marker_text(value)} for "no reading" in {quoted(features, 20)}'
        if outline.mean:
            text += " from now on; if its scaling was made with that value, train a new model"
        notices[text] = "note"
    for (value, names_, against_, taken), places in list(disputes.items())[:_MOST_NOTICES]:
        notices[
            f'{marker_text(value)} means "no reading" to {names_}, and lies within the values of '
            f"{against_}, in {quoted([outline.features[place] for place in places])}; it counts as "
            f"{'missing' if taken else 'a measurement'} everywhere. If it is a marker, give every "
            f"agent --missing {marker_text(value)}, and upgrade any that lacks the flag"
        ] = "warning"
    agreed = tuple(tuple(sorted(own)) for own in markers)
    return replace(outline, markers=agreed if any(agreed) else ())


def unshared_markers(survey: Survey, schema: Schema) -> str | None:
    """What a device that had no say in the schema will have to take for measurements."""
    unknown = list(_unknown_markers(survey, schema))
    if not unknown:
        return None
    values = listed([marker_text(value) for value in sorted({value for _, value in unknown})])
    features = quoted(list(dict.fromkeys(schema.features[feature] for feature, _ in unknown)))
    return f'has {values} for "no reading" in {features}, which this model takes for a measurement'


def possible_marker(survey: Survey, schema: Schema) -> str | None:
    """One of the schema's markers, unless statistics that include them rule them all out.

    A single cell adds its squared distance from the mean to the sum that the variance comes from.
    """
    columns = fit_columns(survey.features, survey.shape, schema)
    cells = survey.training_rows * float(np.prod(survey.shape[:-1]))
    for name, column, values in zip(schema.features, columns, schema.markers, strict=False):
        squares = 1.001 * cells * survey.present[column] * survey.variance[column]
        for value in values:
            if survey.present[column] and (_single(value) - survey.mean[column]) ** 2 <= squares:
                return f"{marker_text(value)} in {name!r}"
    return None


def _unknown_markers(survey: Survey, schema: Schema) -> Iterator[tuple[int, float]]:
    if survey.markers and not schema.vocabulary:
        for feature, column in enumerate(fit_columns(survey.features, survey.shape, schema)):
            known = schema.markers[feature] if schema.markers else ()
            if not (schema.categories and schema.categories[feature]):
                yield from ((feature, v) for v in survey.markers[column] if _is_new(v, known))


def _is_new(value: float, known: list[float] | tuple[float, ...]) -> bool:
    return _single(value) not in map(_single, known)


def _single(value: float) -> float:
    return float(np.float32(value))


def _is_measured(value: float, survey: Survey, column: int) -> bool:
    if not survey.present[column]:
        return False
    if survey.low:
        return survey.low[column] <= _single(value) <= survey.high[column]
    # An agent of 0.1.0 gives no range. Markers swell its deviation, but hardly its typical size.
    reach = min(2 * survey.variance[column] ** 0.5, 3 * survey.magnitude[column])
    return bool(abs(value - survey.mean[column]) < reach)
