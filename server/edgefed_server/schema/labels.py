"""Whether the devices predict the same column, and which of their labels become classes."""

from collections import Counter
from collections.abc import Mapping
from statistics import median

from edgefed_common.data import Survey
from edgefed_common.data.limits import MAX_CLASSES
from edgefed_common.data.names import fold, natural_order, usual_spellings
from edgefed_common.errors import InputError
from edgefed_common.wording import by_reason, listed, plural, quoted
from edgefed_server.events import Notices

Surveys = Mapping[str, Survey]

_CLASS_ROWS = 5
"""Fewer rows than this in the whole fleet are too few to learn a class from."""
_MANY_LABELS = 20
_RARE_LABEL_ROWS = 30


def other_labels(surveys: Surveys, known: tuple[str, ...], notices: Notices) -> dict[str, str]:
    """The devices whose reader guessed another label column than the fleet's, with the reason.

    Names may differ where the classes agree, as `Class` and `label` do. `known` are the classes
    of a model that is continued.
    """
    groups: dict[str, dict[str, Survey]] = {}
    for name, survey in surveys.items():
        if survey.label is not None:
            groups.setdefault(fold(survey.label), {})[name] = survey
    if len(groups) < 2:
        return {}

    def standing(label: str) -> tuple[bool, int, int]:
        group = groups[label].values()
        continues = any(_shares(survey, set(map(fold, known))) for survey in group)
        return continues, len(group), sum(survey.label_given for survey in group)

    usual, second, *_ = sorted(groups, key=standing, reverse=True)
    fleet = groups[usual].values()
    classes = {fold(name) for survey in fleet for name in survey.class_counts}
    features = {fold(name) for survey in fleet for name in survey.features}
    mismatched = {
        name: survey
        for label in groups.keys() - {usual}
        for name, survey in groups[label].items()
        if label in features
        or usual in map(fold, survey.features)
        or not (survey.label_given or _shares(survey, classes))
    }
    labels = {name: repr(survey.label) for name, survey in surveys.items() if survey.label}
    if standing(usual) == standing(second) and mismatched.keys() & groups[second].keys():
        raise InputError(
            f"the devices predict different columns ({'; '.join(by_reason(labels))}); name the "
            "right one on each, with `edgefed-agent configure --label COL`"
        )
    kept = {name: label for name, label in labels.items() if name not in mismatched}
    if len(set(map(fold, kept.values()))) > 1:
        text = f"label columns of different names are taken for one ({'; '.join(by_reason(kept))})"
        notices[text] = "warning"
    wanted = next(iter(fleet)).label
    return {
        name: f"predicts the column {survey.label!r}, and {listed([*groups[usual]], 3)} "
        f"{wanted!r}; name the right one with `edgefed-agent configure --label COL`"
        for name, survey in sorted(mismatched.items())
    }


def _shares(survey: Survey, classes: set[str]) -> bool:
    """Whether most of its rows are of these classes."""
    shared = sum(count for name, count in survey.class_counts.items() if fold(name) in classes)
    return 2 * shared > survey.training_rows


def too_many_classes(surveys: Surveys, known: tuple[str, ...]) -> dict[str, str]:
    so_far = set(map(fold, known))
    reasons = {}
    for name in sorted(surveys, key=lambda name: len(surveys[name].class_counts)):
        together = so_far.union(map(fold, surveys[name].class_counts))
        if len(together) > MAX_CLASSES:
            reasons[name] = f"has labels that take the fleet past {MAX_CLASSES:,} classes"
        else:
            so_far = together
    return reasons


def agree_classes(surveys: Surveys, known: tuple[str, ...], notices: Notices) -> tuple[str, ...]:
    """The known classes, and then the new ones. A model keeps a class for good."""
    spellings = usual_spellings(Counter(name for s in surveys.values() for name in s.class_counts))
    counts = {device: Counter[str]() for device in surveys}
    for device, survey in surveys.items():
        for name, count in survey.class_counts.items():
            counts[device][fold(name)] += count
    strays = _strays(counts, set(map(fold, known)))
    for device, own in counts.items():
        if passed := sorted(strays.intersection(own)):
            rows, examples = sum(own[key] for key in passed), [spellings[key] for key in passed]
            notices[
                f"{device} has {plural(len(passed), 'label')} too rare to be a class, so "
                f"{plural(rows, 'row')} of it went unused: {quoted(examples, 3)}"
            ] = "warning"
    keys = sorted(spellings.keys() - strays - set(map(fold, known)))
    new = sorted((spellings[key] for key in keys), key=natural_order)
    if known and new:
        notices[f"the model gains new classes: {quoted(new)}"] = "warning"
    if unseen := [name for name in known if fold(name) not in spellings]:
        notices[f"no device has rows of these classes of the model: {quoted(unseen)}"] = "note"
    return (*known, *new)


def _strays(counts: Mapping[str, Counter[str]], known: set[str]) -> set[str]:
    """The labels that are serial numbers or noise, if there are real classes beside them."""
    rows, holders = Counter[str](), Counter[str]()
    for own in counts.values():
        rows.update(own)
        holders.update(own.keys())
    strays: set[str] = set()
    for own in counts.values():
        alone = {key for key in own if holders[key] == 1} - known
        others = len(known.union(rows)) - len(alone)
        flood = others > 1 and len(alone) > max(_MANY_LABELS, 3 * others)
        if flood and median(own[key] for key in alone) < _RARE_LABEL_ROWS:
            strays |= alone
    thin = {key for key, count in rows.items() if 0 < count < _CLASS_ROWS} - known
    sound = known | {key for key, count in rows.items() if count >= _CLASS_ROWS} - strays
    # A few rare classes are real. A continued model can wait until they have more rows.
    if len(sound) > 1 and (known or len(thin) > max(3, len(sound))):
        strays |= thin
    return strays


def written_otherwise(surveys: Surveys, notices: Notices) -> dict[str, str]:
    """Labels of 0, 1, 2 on a few devices most likely mean the classes that the others spell out."""
    own = {name: set(map(fold, survey.class_counts)) for name, survey in surveys.items()}
    numbering = [name for name in own if all(map(str.isdecimal, own[name]))]
    naming = [name for name in own if not any(map(str.isdecimal, own[name]))]
    if numbering and naming and len(numbering) + len(naming) == len(own):
        few, many = sorted((numbering, naming), key=len)
        text = (
            f"has labels such as {quoted([*surveys[few[0]].class_counts][:3])}, and "
            f"{listed(many, 3)} such as {quoted([*surveys[many[0]].class_counts][:3])}; if "
            "numbers and names mean the same classes, write them the same"
        )
        if len(few) < len(many) and all(len(own[name]) > 1 for name in few):
            return dict.fromkeys(few, text)
        notices[f"{listed(few)} {text}"] = "objection" if len(own[few[0]]) > 1 else "warning"
        return {}
    # An agent of 0.1.0 does not name its label column, so this may be all that shows another one.
    sets = Counter(map(frozenset, own.values()))
    for name, classes in own.items():
        rest = [other for other in sets if other != classes]
        if len(rest) == 1 == sets[frozenset(classes)] < len(classes) and classes.isdisjoint(*rest):
            text = f"{name} shares no class with the other devices; check its label column"
            notices[text] = "warning" if sets[rest[0]] > 1 or not surveys[name].label else "note"
    return {}
