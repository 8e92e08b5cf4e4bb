"""Whether a new classifier may replace the live one. docs/publishing.md states the rules.

Scoring both on the devices' held-out rows finds a badly trained model. It cannot find bad labels:
the held-out rows have them too, and a model that has learnt them wins. The witness to those is
the live model, whose score on the devices falls from the one stored with it.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

from edgefed_common.tasks import Score
from edgefed_server.publishing.evidence import NO_ROWS, Scores
from edgefed_server.records import Recall

NOISE = 0.02
"""A difference in balanced accuracy up to this is never clear."""
GROSS = 0.10
"""One above this is clear however few the rows."""
FALL = 0.05
"""How far the live model may fall below its stored score before the labels are in doubt."""


Recalls = Mapping[str, Recall]
"""By the name of the class, since two models may number their classes differently."""


def recalls(score: Score | None, classes: tuple[str, ...]) -> Recalls:
    rows = enumerate(score.confusion if score else [])
    return {classes[true]: Recall(sum(row), row[true]) for true, row in rows if sum(row)}


@dataclass(frozen=True)
class Evidence:
    """The int8 files' scores. One that was not measured is empty."""

    new: Recalls
    live: Recalls
    """On the same rows as `new`."""
    live_then: Recalls
    """What the live model scored when it was published."""
    new_test: Recalls
    live_test: Recalls
    """Both are on the training session's test file."""
    baseline: Recalls
    """An earlier version's score: see `next_baseline`."""
    devices: int = 1
    """How many scored both."""

    @classmethod
    def of(
        cls, scores: Scores, new: tuple[str, ...], live: tuple[str, ...], baseline: Recalls
    ) -> "Evidence":
        """`new` and `live` are the two models' classes."""
        return cls(
            new=recalls(scores.new, new),
            live=recalls(scores.live, live),
            live_then=recalls(scores.live_then, live),
            new_test=recalls(scores.new_test, new),
            live_test=recalls(scores.live_test, live),
            baseline=baseline if scores.live_then else {},
            devices=scores.devices,
        )


@dataclass(frozen=True)
class _Comparison:
    """Two balanced accuracies, and twice the standard error of their difference."""

    first: float
    second: float
    doubt: float

    @property
    def worse(self) -> bool:
        return self.second - self.first > min(max(NOISE, self.doubt), GROSS)

    @property
    def better(self) -> bool:
        return _Comparison(self.second, self.first, self.doubt).worse

    def __str__(self) -> str:
        return f"{self.first:.1%} against {self.second:.1%}"


def _compare(first: Recalls, second: Recalls, classes: Collection[str]) -> _Comparison:
    """A model gets no row right of a class that it does not know."""
    sides = (first, second)
    means = [fmean(side[name].recall if name in side else 0 for name in classes) for side in sides]
    variance = sum(side[name].variance for side in sides for name in classes if name in side)
    return _Comparison(means[0], means[1], 2 * math.sqrt(variance) / len(classes))


def objection(evidence: Evidence, without_one: Evidence | None = None) -> str | None:
    """Why the new model is held back, or None if it may be published.

    `without_one` leaves out a device whose scores stand apart, so that it cannot decide alone.
    """
    judged = without_one or evidence
    new, live = judged.new, judged.live
    new_test, live_test = evidence.new_test, evidence.live_test
    tested = _compare(new_test, live_test, {*new_test, *live_test}) if new_test else None
    if tested and tested.worse:
        return f"its balanced accuracy is clearly below the live model's on the test data: {tested}"
    # The server's own rows overrule the devices' if they are clear, or the devices are very few.
    if tested and (tested.better or (evidence.devices < 3 and tested.first > tested.second)):
        return None
    if not new or not live:
        return NO_ROWS
    today = _compare(new, live, new.keys() | live.keys())
    if today.worse:
        return f"its balanced accuracy is clearly below the live model's on the same rows: {today}"
    old_classes = _compare(new, live, live.keys())
    if old_classes.second - old_classes.first > GROSS:
        return f"its new classes cost too much balanced accuracy on the live model's: {old_classes}"
    for then in (evidence.live_then, evidence.baseline):
        # The stored scores are the whole fleet's, which may be higher than a part's always was.
        doubts = [
            _doubt_about_labels(now, then, today.better, vouched_for=tested is not None)
            for now in (live, evidence.live)
        ]
        if all(doubts):
            return doubts[0]
    return None


def next_baseline(evidence: Evidence) -> Recalls:
    """What to store with a model that has passed, for its successor to be judged by.

    Bad labels that are added to a long log lower the score by only a little each day. So the
    score from before the decline is handed on, until a model is a clear gain or is published by
    hand. The best score ever would not do: over a year, chance alone would raise it out of reach.
    """
    new, live = evidence.new, evidence.live
    if _compare(new, live, new.keys() | live.keys()).better:
        return {}
    return evidence.baseline or evidence.live_then


def _doubt_about_labels(live: Recalls, then: Recalls, gains: bool, vouched_for: bool) -> str | None:
    classes = sorted(live.keys() & then.keys())
    if not classes:
        return None
    # Labels that are wrong in a consistent way can be learnt, once they outnumber the right ones.
    for name in classes:
        if _collapsed(live[name], then[name]) and not vouched_for:
            return (
                f"the devices' labels may be wrong: the live model now gets "
                f"{live[name].recall:.1%} of class {name!r} right, "
                f"down from {then[name].recall:.1%}"
            )
    # Labels that are wrong at random cannot, so the new model gains nothing. After drift it does.
    since = _compare(live, then, classes)
    if since.second - since.first > max(FALL, since.doubt) and not gains:
        return (
            f"the devices' labels may be wrong: the live model's balanced accuracy has fallen from "
            f"{since.second:.1%} to {since.first:.1%}, and the new model is not clearly better"
        )
    return None


def _collapsed(today: Recall, then: Recall) -> bool:
    """Three standard errors, because every class is tested on every day."""
    doubt = 3 * math.sqrt(today.variance + then.variance)
    return then.recall >= 0.5 and today.recall < min(0.6 * then.recall, then.recall - doubt)
