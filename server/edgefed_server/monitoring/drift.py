"""How each feature of one device's newest rows differs from what a model was trained on.

Devices differ from one another all along, so where a device remembers its own rows of the training
session, those are the reference. Otherwise the fleet's are, and it must stand much further off.
Distances are in the fleet's deviations either way, since that is how the model sees them.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from edgefed_common.data import Survey
from edgefed_common.data.inputs import category_key
from edgefed_common.data.table import fit_columns
from edgefed_common.schema import Schema
from edgefed_server.evaluations import FeatureChange

_ENOUGH_ROWS = 30
_OWN_DEVIATIONS = 1.0
_FLEET_DEVIATIONS = 3.0
_WIDER = 3.0
_SHARE = 0.25
"""Of the rows: so many more of them are missing, or of a category that the model lacks."""
_MOVED_SHARE = 0.5


def changes(now: Survey, then: Survey | None, schema: Schema, judged: bool) -> list[FeatureChange]:
    """Raises InputError if a survey lacks one of the model's features."""
    if schema.vocabulary:
        return []  # Tokens have no mean.
    columns = fit_columns(now.features, now.shape, schema)
    earlier = fit_columns(then.features, then.shape, schema) if then else columns
    categorical, found = set(schema.categorical), []
    for place, name in enumerate(schema.features):
        compare = _categories if name in categorical else _measurement
        before = (then, earlier[place]) if then else None
        change = compare(schema, place, (now, columns[place]), before)
        if change.missing - (change.missing_before or 0) > (_SHARE if then else 2 * _SHARE):
            was = "" if then is None else f", and was in {change.missing_before:.0%}"
            change = replace(change, drift=f"is missing in {change.missing:.0%} of the rows{was}")
        found.append(change if judged and now.rows >= _ENOUGH_ROWS else replace(change, drift=None))
    return found


Column = tuple[Survey, int]


def _missing(column: Column) -> float:
    survey, index = column
    return 1 - survey.present[index]


def _measurement(schema: Schema, place: int, now: Column, then: Column | None) -> FeatureChange:
    scale = schema.scale[place]
    change = FeatureChange(
        name=schema.features[place],
        missing=_missing(now),
        missing_before=_missing(then) if then else None,
        shift=None,
        drift=None,
    )
    if change.missing == 1:
        return change
    own = then if then and _missing(then) < 1 else None
    mean, deviation = now[0].mean[now[1]], now[0].variance[now[1]] ** 0.5
    was, spread = schema.mean[place], scale
    if own:
        was, spread = own[0].mean[own[1]], own[0].variance[own[1]] ** 0.5
    shift, drift = (mean - was) / scale, None
    moved = abs(shift) > (_OWN_DEVIATIONS if own else _FLEET_DEVIATIONS)
    if moved or deviation > _WIDER * max(spread, scale):
        drift = f"is {mean:.4g} ± {deviation:.3g}, and was {was:.4g} ± {spread:.3g}"
        drift += "" if own else " in the fleet's training data"
    # A sensor that is mostly 0, such as one for motion, is often 0 throughout.
    elif own and not deviation and spread and (mean or abs(was) > spread):
        drift = f"is {mean:.4g} throughout, and was {was:.4g} ± {spread:.3g}"
    return replace(
        change,
        mean=mean,
        deviation=deviation,
        mean_before=was,
        deviation_before=spread,
        shift=shift,
        drift=drift,
    )


def _categories(schema: Schema, place: int, now: Column, then: Column | None) -> FeatureChange:
    def shares_in(column: Column) -> Counter[str]:
        survey, index = column
        return _shares(survey.categories.get(survey.features[index], {}))

    known = _shares(dict(zip(schema.categories[place], schema.shares[place], strict=True)))
    shares, before = shares_in(now), shares_in(then) if then else known
    moved, drift = sum((shares - before).values()), None
    unknown = sum(share for key, share in shares.items() if key not in known)
    if unknown > _SHARE:
        drift = f"has categories that the model lacks in {unknown:.0%} of the rows"
    elif then and moved > _MOVED_SHARE:
        drift = f"has other categories than before in {moved:.0%} of the rows"
    return FeatureChange(
        name=schema.features[place],
        missing=_missing(now),
        missing_before=_missing(then) if then else None,
        shift=float(moved) if shares else None,
        drift=drift,
    )


def _shares(counts: Mapping[str, float]) -> Counter[str]:
    total = sum(counts.values()) or 1
    return Counter({category_key(name): count / total for name, count in counts.items()})
