"""The part of Unicode's case folding that a device needs for one model's categories."""

import functools
import unicodedata
from collections.abc import Iterable

from edgefed_common.data.names import fold_text

_LAST_WITH_CASE = 0x1E943


def folds_for(keys: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Each way to write a part of these keys that is not ASCII, the longest first."""
    alphabet = {" ", *"".join(keys)}
    folded = {character: character for character in alphabet if not character.isascii()}
    folded |= {written: key for written, key in _changes().items() if alphabet.issuperset(key)}
    folded |= {unicodedata.normalize("NFD", written): key for written, key in folded.items()}
    pairs = (pair for pair in folded.items() if not pair[0].isascii())
    return tuple(sorted((p for p in pairs if p[0] != p[1]), key=lambda p: (-len(p[0]), p)))


@functools.cache
def _changes() -> dict[str, str]:
    characters = map(chr, range(0x80, _LAST_WITH_CASE + 1))
    return {c: fold_text(c) or " " for c in characters if fold_text(c) != c}
