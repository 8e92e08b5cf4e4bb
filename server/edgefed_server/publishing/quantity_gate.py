"""The gate for a quantity. It follows gate.py, with the mean absolute error for a measure.

One wild row moves that far less than it moves the RMSE.
"""

import math
from typing import NamedTuple

from edgefed_common.tasks import Score
from edgefed_common.tasks.measures import RMSE
from edgefed_server.publishing.evidence import NO_ROWS, Scores

NOISE = 1.1
"""An error up to this many times another's is never clearly larger."""
GROSS = 1.5
"""One above this is, however few the rows. The live model's may rise this far unquestioned."""
COLLAPSE = 3.0
_NEGLIGIBLE = 0.01
"""A difference of this share of always answering the mean is about one level of an int8 output."""


class _Error(NamedTuple):
    mae: float
    variance: float
    guessing: float

    @classmethod
    def of(cls, score: Score) -> "_Error":
        mae, rmse = score.mae or 0.0, score.rmse or 0.0
        return cls(mae, max(rmse**2 - mae**2, 0) / score.rows, score.mean_mae or 0.0)

    def above(self, other: "_Error", least: float = NOISE, most: float = GROSS) -> bool:
        doubt = 2 * math.sqrt(self.variance + other.variance)
        limit = min(max(least * other.mae, other.mae + doubt), most * other.mae)
        return self.mae > limit + _NEGLIGIBLE * other.guessing

    def against(self, other: "_Error") -> str:
        return f"{RMSE.text(self.mae)} against {RMSE.text(other.mae)}"


def objection(whole: Scores, judged: Scores, earlier_mae: float | None) -> str | None:
    """`judged` may leave out a device whose scores stand apart."""
    if whole.new_test and whole.live_test:
        new, live = _Error.of(whole.new_test), _Error.of(whole.live_test)
        if new.above(live):
            return (
                f"its MAE is clearly above the live model's on the test data: {new.against(live)}"
            )
        if live.above(new) or (whole.devices < 3 and new.mae < live.mae):
            return None
    if not (judged.new and judged.live and whole.live):
        return NO_ROWS
    new, live = _Error.of(judged.new), _Error.of(judged.live)
    if new.above(live):
        return f"its MAE is clearly above the live model's on the same rows: {new.against(live)}"
    if not whole.live_then:
        return None
    now, then = min(live, _Error.of(whole.live)), _Error.of(whole.live_then)
    then = then._replace(mae=min(then.mae, earlier_mae or math.inf))
    risen = (
        "the devices' labels may be wrong: the live model's MAE has risen from "
        f"{RMSE.text(then.mae)} to {RMSE.text(now.mae)}"
    )
    lost = now.above(then, COLLAPSE, math.inf) and 2 * now.mae > then.guessing
    if lost and not whole.new_test:
        return risen
    if now.above(then, GROSS, math.inf) and not live.above(new):
        return f"{risen}, and the new model is not clearly better"
    return None


def next_earlier_mae(scores: Scores, earlier_mae: float | None) -> float | None:
    """The error from before a slow decline is handed on, as `gate.next_baseline` explains."""
    if not (scores.new and scores.live and scores.live_then):
        return None
    gains = _Error.of(scores.live).above(_Error.of(scores.new))
    return None if gains else earlier_mae or scores.live_then.mae
