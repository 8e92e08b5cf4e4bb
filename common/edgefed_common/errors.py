"""Failures that a user sees as one message, which names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class EdgefedError(Exception):
    """The job could not be done."""

    exit_status = 1


class InputError(EdgefedError):
    """A file, flag or setting that the user gave is wrong."""

    exit_status = 2


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return "; did you mean 'X'?" for the known word nearest to a mistyped one, or ""."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
