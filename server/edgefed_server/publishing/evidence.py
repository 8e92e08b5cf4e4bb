"""What the gate has to go by."""

from dataclasses import dataclass

from edgefed_common.tasks import Score


@dataclass(frozen=True)
class Scores:
    """Those of the int8 files. One that was not measured is None."""

    new: Score | None
    live: Score | None
    """On the same rows as `new`."""
    live_then: Score | None
    """What the live model scored when it was published, unless the rows are the server's own."""
    new_test: Score | None
    live_test: Score | None
    """Both are on the training session's test file."""
    devices: int
    """How many scored both."""


NO_ROWS = "no held-out rows were scored by both it and the live model"
