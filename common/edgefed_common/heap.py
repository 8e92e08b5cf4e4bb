"""Keeping glibc's heap small in a process that runs for months. Elsewhere these do nothing."""

import ctypes
import gc
from contextlib import suppress

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Each thread would get a heap, in which no other can reuse what it has freed."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def give_memory_back() -> None:
    """glibc keeps what a training session freed, and the process may then be idle for a day."""
    gc.collect()
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
