"""Version numbers. A device takes only a higher number than it has, so they must never fall.

A name counts 1, 2, 3. A restored backup does not know how far the count went after it was made,
and devices cannot be asked: their polls are unauthenticated, and some are asleep. But no number
is ever issued that is above the Unix time, so the time is above all that were lost. Hence:

- "jump": the name was in the backup. Its next number is the time, and it counts on from there.
- "unsure": the name was first published after a restore. It may be new, or lost with the state
  folder. It counts from 1, and jumps if a device turns out to be ahead. The number that the device
  claims is never used, so the worst that a false poll can do is to cause that one jump.
- "count": the registry knows every number that it has issued.
"""

import time

from edgefed_common.errors import EdgefedError
from edgefed_server.publishing.versions import Index

LAST_NUMBER = 2**32 - 1
"""The bundle's field is 32 bits wide."""


def next_number(index: Index | None) -> int:
    if index is None:
        return 1
    number = index.live.version + 1
    if index.numbering == "jump":
        if time.time() < index.published.timestamp():
            raise EdgefedError(
                "the first version after a restore is numbered by the clock, but this machine's "
                f"is before {index.published:%Y-%m-%d %H:%M} UTC, the last publish; set the clock"
            )
        number = max(number, int(time.time()) + 1)
    if number > LAST_NUMBER:
        raise EdgefedError(f"version {number} is too high for a bundle; check this machine's clock")
    if 0 < (ahead_s := number - time.time()) <= 1:
        time.sleep(ahead_s)  # No number may get ahead of the clock.
    return number
