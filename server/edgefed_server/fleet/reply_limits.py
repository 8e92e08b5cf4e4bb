"""The most that each kind of reply can honestly need, checked before it is decoded.

Bytes alone are no bound on memory: a one-byte number becomes an object of thirty. So the values in
a reply are counted too.
"""

from typing import NamedTuple

from edgefed_common import messages
from edgefed_common.data.limits import MAX_CLASSES, MAX_COLUMNS, MAX_NAME_CHARACTERS
from edgefed_common.link import frames
from edgefed_common.tasks.baseline import MOST_INPUTS


class Limit(NamedTuple):
    bytes: int
    values: int


_SPARE = Limit(2**20, 10_000)
"""For usage figures, warnings and the names of fields."""
_NAMES = MAX_COLUMNS + MAX_CLASSES
_SURVEY = Limit(_NAMES * (4 * MAX_NAME_CHARACTERS + 20 * 9), _NAMES * 21)
"""A name in UTF-8, and a score of figures about it, for each column and class."""
_SCORE = Limit(12 * MAX_CLASSES**2, 4 * MAX_CLASSES**2)
"""Three numbers in an array, for each cell of the confusion matrix."""


def limit_of(message_type: str, request_bytes: int) -> Limit:
    match message_type:
        case messages.SurveyRequest.message_type | messages.OutlineRequest.message_type:
            needed = _SURVEY
        case messages.EvaluateRequest.message_type | messages.ScoreRequest.message_type:
            needed = _SCORE
        case messages.ReviewRequest.message_type:
            needed = Limit(2 * _SURVEY.bytes + _SCORE.bytes, 2 * _SURVEY.values + _SCORE.values)
        case messages.ModelsRequest.message_type | messages.KeepRequest.message_type:
            needed = Limit(0, 0)
        case messages.CalibrateRequest.message_type:
            # A range for each tensor, which takes at least 16 bytes of the file.
            needed = Limit(2 * request_bytes, request_bytes // 4)
        case messages.StatisticsRequest.message_type:
            # One tensor: a covariance, or a few figures for each feature of each channel.
            needed = Limit(4 * max(MOST_INPUTS**2, 200 * MAX_COLUMNS), 0)
        case messages.MaskRequest.message_type:
            # One string of bytes, whose exact length is checked once it is decoded.
            needed = Limit(frames.LARGEST_REPLY_BYTES, 0)
        case messages.BenchRequest.message_type:
            needed = Limit(0, 0)
        case _:
            # A few tensors, with a float for each weight, which takes at least a bit to send.
            needed = Limit(32 * request_bytes, 0)
    return Limit(needed.bytes + _SPARE.bytes, needed.values + _SPARE.values)


def excess(body: bytes, limit: Limit) -> str | None:
    """Why a reply is refused, or None."""
    if len(body) > limit.bytes:
        return (
            f"its reply of {len(body) / 1e6:.1f} MB is too large: "
            f"an honest one needs {limit.bytes / 1e6:.1f} MB at most"
        )
    if _has_more_values(body, limit.values):
        return f"its reply is too large: an honest one holds {limit.values:,} values at most"
    return None


# MessagePack's first bytes from 0xc4 to 0xdf. For those with a length, the width of the length,
# and what each unit of it adds in bytes and in values. For the others, the bytes that follow.
_WITH_LENGTH = {
    **{0xC4 + n: (2**n, 1, 0) for n in range(3)},  # bin
    **{0xC7 + n: (2**n, 1, 0) for n in range(3)},  # ext
    **{0xD9 + n: (2**n, 1, 0) for n in range(3)},  # str
    **{0xDC + n: (2 + 2 * n, 0, 1) for n in range(2)},  # array
    **{0xDE + n: (2 + 2 * n, 0, 2) for n in range(2)},  # map
}
_FOLLOWING = {
    **dict.fromkeys((0xC7, 0xC8, 0xC9), 1),  # ext's type
    **{0xCA + n: 4 + 4 * n for n in range(2)},  # float
    **{0xCC + n: 2 ** (n % 4) for n in range(8)},  # uint and int
    **{0xD4 + n: 1 + 2**n for n in range(5)},  # fixext
    **{0xA0 + n: n for n in range(32)},  # fixstr
}


def _has_more_values(body: bytes, most: int) -> bool:
    """It reads only the headers, which announce what an array or a map holds. msgspec cannot."""
    at, read, values = 0, 0, 1
    while at < len(body) and read < values <= most:
        first = body[at]
        at, read = at + 1, read + 1
        if 0x80 <= first < 0xA0:  # fixmap and fixarray
            values += (first & 0x0F) * (2 if first < 0x90 else 1)
        elif first in _WITH_LENGTH:
            width, bytes_each, values_each = _WITH_LENGTH[first]
            length = int.from_bytes(body[at : at + width])
            at += width + length * bytes_each
            values += length * values_each
        at += _FOLLOWING.get(first, 0)
    return values > most
