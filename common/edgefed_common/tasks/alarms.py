"""A device's answers under an anomaly model: each row's score, and what caused an alarm."""

from collections import deque

import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.tasks.baseline import Baseline, Watch, inputs_of
from edgefed_common.tasks.task import Answer
from edgefed_common.wording import quoted

STALE_ANSWERS = 200
STALE_SHARE = 0.9
"""A baseline may be stale if this share of the latest answers are alarms."""
_MOST_CAUSES = 3
_CAUSING_SHARE = 0.2
"""After the first cause, a feature must bring this share of the squared distance."""


class Alarms:
    def __init__(self, schema: Schema, matrix: Floats, baseline: Baseline) -> None:
        self._features, self._watch = schema.features, Watch(baseline, schema, matrix)
        if self._watch.unwatched.all():
            raise InputError("the baseline is of other features than this model's; learn it again")
        self._shares = np.zeros((len(matrix), len(schema.features)))
        """Each input's part goes to the features that it is made from."""
        for place, (_, sources) in enumerate(inputs_of(schema)):
            np.add.at(self._shares[place], list(sources), 1 / len(sources))
        self._latest: deque[bool] = deque(maxlen=STALE_ANSWERS)
        self.reset = self._watch.reset

    def answers(self, x: Floats, causes: bool) -> list[Answer]:
        z = self._watch.standardised(x)
        scores = self._watch.scores(z).tolist()
        self._latest.extend(score > 1 for score in scores[-STALE_ANSWERS:])
        answers: list[Answer] = [{"score": score, "anomaly": int(score > 1)} for score in scores]
        if causes:
            parts = self._watch.contributions(z) @ self._shares
            for answer, own in zip(answers, parts, strict=True):
                answer["causes"] = self._causes(own) if answer["anomaly"] else []
        return answers

    def cautions(self) -> list[str]:
        found = []
        if sum(self._latest) >= STALE_SHARE * STALE_ANSWERS:
            found.append(
                f"nearly all of the last {STALE_ANSWERS} answers are alarms, so the machine is "
                "faulty or the baseline is stale; if it is sound, learn the baseline again"
            )
        if (unwatched := self._shares[self._watch.unwatched].any(axis=0)).any():
            names = quoted(np.array(self._features)[unwatched].tolist())
            found.append(f"the baseline has no readings of {names} to compare with; learn it again")
        return found

    def _causes(self, parts: Floats) -> list[str]:
        first, *others = np.argsort(-parts, kind="stable")[:_MOST_CAUSES]
        large = [n for n in others if parts[n] >= _CAUSING_SHARE * parts.sum()]
        return [self._features[n] for n in (first, *large)]
