"""What a device adds to a sum in place of each reply, and what the server makes of the total.

A summand holds only public figures: the sizes, and the bounds on one device's part.
"""

from edgefed_common.secure.summands.survey import Sizes, Statistics, decline_on_another_scale
from edgefed_common.secure.summands.training import (
    LARGEST_CHANGE,
    Means,
    Moments,
    Reaches,
    Scores,
    Updates,
)

__all__ = [
    "LARGEST_CHANGE",
    "Means",
    "Moments",
    "Reaches",
    "Scores",
    "Sizes",
    "Statistics",
    "Summand",
    "Updates",
    "decline_on_another_scale",
]

Summand = Sizes | Statistics | Updates | Moments | Means | Reaches | Scores
