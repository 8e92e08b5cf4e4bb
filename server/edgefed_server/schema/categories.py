"""Which columns have categories, and the fleet's one vocabulary for each."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from edgefed_common.data import Survey
from edgefed_common.data.inputs import category_key
from edgefed_common.data.limits import MAX_CATEGORIES
from edgefed_common.data.names import fold, natural_order, usual_spellings
from edgefed_common.data.table import fit_columns
from edgefed_common.schema import Schema
from edgefed_common.wording import listed, plural, quoted
from edgefed_server.events import Notices
from edgefed_server.scores import capped

Surveys = Mapping[str, Survey]
Counts = dict[str, Counter[str]]
"""Each device's rows of each category, by its key."""

_CATEGORY_ROWS = 5
"""Fewer rows than this in the whole fleet are too few to learn a category from."""
_MANY_OF_ITS_OWN = 20


def with_kinds(outline: Schema, surveys: Surveys) -> Schema:
    """A feature has categories if half of those that have it say so. Their names are to come."""
    holders = Counter(fold(name) for survey in surveys.values() for name in survey.features)
    votes = Counter(fold(name) for survey in surveys.values() for name in survey.categories)
    kinds = [0 < holders[key] <= 2 * votes[key] for key in map(fold, outline.features)]
    if len(outline.shape) > 1 or outline.vocabulary or not any(kinds):
        return outline
    return replace(
        outline,
        categories=tuple(("",) * kind for kind in kinds),
        shares=tuple((1.0,) * kind for kind in kinds),
    )


def agree_categories(
    surveys: Surveys, outline: Schema, max_weight_ratio: float, notices: Notices
) -> Schema:
    """A feature for which no category is fit to keep ends with none."""
    rows = capped({name: s.training_rows for name, s in surveys.items()}, max_weight_ratio)
    categories, shares = list(outline.categories), list(outline.shares)
    for feature in (place for place, names in enumerate(outline.categories) if names):
        written = {name: _written(s, outline, feature) for name, s in surveys.items()}
        counts: Counts = {name: Counter() for name in surveys}
        weights = defaultdict[str, float](float)
        for device, own in written.items():
            for name, count in own.items():
                counts[device][category_key(name)] += count
                weights[category_key(name)] += count * rows[device] / surveys[device].training_rows
        usual = usual_spellings(Counter(name for own in written.values() for name in own))
        spellings = {category_key(name): name for name in usual.values()}
        keys = sorted(_worth_keeping(counts), key=lambda key: (-weights[key], key))[:MAX_CATEGORIES]
        keys.sort(key=lambda key: (natural_order(key), key))
        categories[feature] = tuple(spellings[key] for key in keys)
        total = sum(weights[key] for key in keys)
        shares[feature] = tuple(weights[key] / total for key in keys)
        if passed := sorted(spellings.keys() - set(keys)):
            holders = [device for device, own in counts.items() if own.keys() - set(keys)]
            notices[
                f"{plural(len(passed), 'category', 'categories')} of {listed(holders)} in "
                f"{outline.features[feature]!r} count as missing, being too rare or too many: "
                f"{quoted([spellings[key] for key in passed], 3)}"
            ] = "warning"
    return replace(outline, categories=tuple(categories), shares=tuple(shares))


def unshared_categories(survey: Survey, schema: Schema) -> str | None:
    """What a device that had no say in the vocabulary will have to treat as missing."""
    rows = {}
    for feature, names in enumerate(schema.categories):
        known = set(map(category_key, names))
        own = _written(survey, schema, feature)
        if count := sum(n for name, n in own.items() if category_key(name) not in known):
            rows[schema.features[feature]] = count
    places = [f"{name!r} ({plural(count, 'row')})" for name, count in rows.items()]
    lack = "has categories that the model lacks, which count as missing"
    return f"{lack}, in {listed(places)}" if places else None


def _written(survey: Survey, schema: Schema, feature: int) -> Mapping[str, int]:
    column = fit_columns(survey.features, survey.shape, schema)[feature]
    return survey.categories.get(survey.features[column], {})


def _worth_keeping(counts: Counts) -> set[str]:
    """Less a flood from one device, and the rare ones if they are too many to be real."""
    rows, holders = Counter[str](), Counter[str]()
    for own in counts.values():
        rows.update(own)
        holders.update(own.keys())
    kept = set(rows)
    for own in counts.values():
        alone = {key for key in own if holders[key] == 1}
        others = len(rows) - len(alone)
        if others and len(alone) > max(_MANY_OF_ITS_OWN, 3 * others):
            kept -= alone
    thin = {key for key in kept if rows[key] < _CATEGORY_ROWS}
    return kept - thin if len(thin) > max(3, len(kept - thin)) else kept
