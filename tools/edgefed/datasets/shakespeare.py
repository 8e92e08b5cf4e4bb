"""Predicting the next character of Shakespeare's plays, by speaker, as in LEAF."""

import re
import string
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgefed.datasets.members import Members, files_in
from edgefed_common.errors import InputError

ALPHABET = "".join(sorted(string.ascii_letters + string.digits + "\n !\"&'(),-.:;>?[]}"))
"""LEAF's 80 characters. A token, and a class, is a position in it."""
TOKENS = {"vocabulary": len(ALPHABET), "classes": np.arange(len(ALPHABET))}
WINDOW = 80
_LEAST_ROWS = 10

_NUMBERS = np.full(128, ALPHABET.index(" "), np.uint8)
_NUMBERS[list(ALPHABET.encode())] = np.arange(len(ALPHABET))
_DIRECTION = re.compile(r"(Enter|Re-enter|Exit|Exeunt)\b|(Flourish|Alarums?|Aside)(\.|$)")


def tokens(text: str) -> NDArray[np.uint8]:
    """A character outside the alphabet counts as a space."""
    points = np.frombuffer(text.encode("utf-32-le"), "<u4")
    return _NUMBERS.take(points, mode="clip")


def read_plays(folder: Path) -> Members:
    """Windows do not overlap. LEAF takes one at every character, so its test rows leak."""
    windows, speakers = [], []
    for file in files_in(folder, "*.txt"):
        for speaker, text in _parts(file.read_text("utf-8-sig", errors="replace")).items():
            count = len(text) // (WINDOW + 1)
            if count >= _LEAST_ROWS:
                windows.append(tokens(text[: count * (WINDOW + 1)]).reshape(count, -1))
                speakers += [f"{file.stem}: {speaker}"] * count
    if not windows:
        raise InputError(f"no play in {folder} has speakers' names above indented speech")
    rows = np.concatenate(windows)
    return {"x": rows[:, :-1], "y": rows[:, -1], "speaker": np.array(speakers), **TOKENS}


def _parts(play: str) -> dict[str, str]:
    """All that each speaker says. A name stands unindented above indented speech."""
    lines = defaultdict(list)
    speaker = None
    for line in play.splitlines():
        words = " ".join(re.sub(r"\[[^]]*\]", " ", line).split())
        if words and not line[0].isspace():
            speaker = None if line.startswith("*") or "|" in line else words.upper()
        elif words and speaker and not _DIRECTION.match(words):
            lines[speaker].append(words)
    return {speaker: " ".join(said) for speaker, said in lines.items()}
