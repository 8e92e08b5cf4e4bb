"""One round's private release (Andrew et al. 2021, algorithm 1).

    m    the planned number of devices in a round, fixed at the start
    C    the clip norm
    z    the noise multiplier that the accountant is given
    s    the deviation of the noise on the count of unclipped updates

The sum of clipped updates moves by at most C with one device, and the count, with each vote
centred to +-1/2, by 1/2. Noise of z_u C and s on the two together is one Gaussian mechanism with
z^-2 = z_u^-2 + (2 s)^-2 (their theorem 1). Dividing by m, not by the number that answered, keeps
that number out of the release.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefed_common.layout import Floats
from edgefed_common.packing import clip_update

_CLIP_RATE = 0.2


class ClippedSum(NamedTuple):
    parts: Sequence[NDArray[np.floating]]
    votes: float


def clipped_sum(updates: Sequence[Floats], clip_norm: float) -> ClippedSum:
    pairs = [clip_update(update, clip_norm) for update in updates]
    return ClippedSum([part for part, _ in pairs], sum(was_short - 0.5 for _, was_short in pairs))


def split_noise(noise_multiplier: float, planned: int) -> tuple[float, float]:
    """z_u and s. The paper's s = m/20 needs 2 s > z, which a small fleet does not meet."""
    count_noise = max(planned / 20, 2 * noise_multiplier)
    return (noise_multiplier**-2 - (2 * count_noise) ** -2) ** -0.5, count_noise


def release(
    clipped: ClippedSum,
    size: int,
    clip_norm: float,
    noise_multiplier: float,
    planned: int,
    random: np.random.Generator,
) -> tuple[Floats, float]:
    """The noised mean update, and the noised share of updates that needed no clipping."""
    update_noise, count_noise = split_noise(noise_multiplier, planned)
    total = random.normal(0, update_noise * clip_norm, size)
    votes = random.normal(0, count_noise) + clipped.votes
    for part in clipped.parts:
        total += part
    return (total / planned).astype(np.float32), 0.5 + votes / planned


def next_clip_norm(clip_norm: float, unclipped_share: float, quantile: float, most: float) -> float:
    """Move C towards the norm that the share `quantile` of updates stay under."""
    share = min(max(unclipped_share, 0.0), 1.0)
    return min(most, clip_norm * math.exp(-_CLIP_RATE * (share - quantile)))
