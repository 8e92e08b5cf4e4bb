"""What the firmware has room for. A test compares these with the firmware's sources."""

from edgefed_common.errors import EdgefedError

MAX_BUNDLE_BYTES = 508 * 1024
MAX_ARENA_BYTES = 104 * 1024
MAX_OPERATIONS = 50_000_000
MAX_OPERATORS = 512
MAX_OPERATOR_INPUTS = 10
MAX_LIVE_TENSORS = 24
MAX_SOFTMAX_LENGTH = 511
MAX_RANK = 4
MAX_CATEGORY_BYTES = 255
MAX_BASELINE_BYTES = 24 * 1024
MAX_DETECTOR_INPUTS = 340
"""Its matrix then leaves a tenth of a slot for the other sections."""


class NoBundleError(EdgefedError):
    """The firmware could not run this model. The message names the layer or the limit."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NoBundleError(reason)
