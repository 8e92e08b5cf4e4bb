"""The gate for anomalies, which has no labels to go by.

Each device learns a baseline from its training rows, for each of the two models. On its held-out
rows it then counts the alarms, and the probes that are caught: those rows with a fault added.
"""

import math

from edgefed_common.tasks import Score
from edgefed_server.publishing.evidence import NO_ROWS, Scores

NOISE = 0.05
"""A difference in either share up to this is never clear."""
GROSS = 0.20
"""One above this is clear however few the rows."""


def objection(whole: Scores, judged: Scores) -> str | None:
    """`judged` may leave out a device whose scores stand apart."""
    if not (judged.new and judged.live):
        return NO_ROWS
    pairs = (("test", whole.new_test, whole.live_test), ("same", judged.new, judged.live))
    for rows, new, live in pairs:
        if new and live and (reason := _worse(new, live)):
            return f"on the {rows} rows {reason}"
    return None


def _worse(new: Score, live: Score) -> str | None:
    """Fewer alarms may be bought with fewer probes caught, but not at any price."""
    alarms, old_alarms = new.false_alarms or 0.0, live.false_alarms or 0.0
    caught, old_caught = new.probes_caught or 0.0, live.probes_caught or 0.0
    rows = min(new.rows, live.rows)
    if _clearly_above(alarms, old_alarms, rows):
        return (
            f"it raises clearly more alarms than the live model: {alarms:.1%} against "
            f"{old_alarms:.1%}"
        )
    if _clearly_above(old_caught - max(old_alarms - alarms, 0), caught, rows):
        return (
            f"it catches clearly fewer probes than the live model: {caught:.1%} against "
            f"{old_caught:.1%}"
        )
    return None


def _clearly_above(share: float, other: float, rows: int) -> bool:
    doubt = 2 * math.sqrt(abs(share * (1 - share) + other * (1 - other)) / rows)
    return share - other > min(max(NOISE, doubt), GROSS)
