"""When two names of columns or classes are the same, and how a name stays text in a CSV."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from edgefed_common.data.limits import MAX_NAME_CHARACTERS
from edgefed_common.errors import InputError, suggestion
from edgefed_common.wording import plural, quoted

_FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0+)?", re.ASCII)
_SCIENTIFIC = re.compile(r"-?\d\.\d{6,}e\+0\d", re.ASCII)
_INVISIBLE = re.compile(
    r"\x1b\[[\d;]*m|[\0-\x08\x0e-\x1b\x7f-\x9f\ufeff\u200b\u200e\u200f\u2060\ud800-\udfff\uffff]"
)
FULL_WIDTH = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_POSITIONAL = re.compile(r"column_\d+")


def csv_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run. The reader takes it off."""
    risky = _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if risky else text


def tidy(cell: str) -> str:
    """A name without padding, a terminal's control codes and `csv_cell`'s apostrophe."""
    text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def is_name(text: str) -> bool:
    return 0 < len(text) <= MAX_NAME_CHARACTERS and not _INVISIBLE.search(text)


def class_name(text: str) -> str:
    """Spreadsheets and pandas write the class 1 as 1.0 or 01 too."""
    text = _unscientific(text)
    whole = _WHOLE.fullmatch(text)
    return str(int(whole[1])) if whole else text


def _unscientific(text: str) -> str:
    """numpy.savetxt writes the class 1 as 1.000000000000000000e+00."""
    whole = _SCIENTIFIC.fullmatch(text) and float(text).is_integer()
    return str(int(float(text))) if whole else text


def fold(name: str) -> str:
    """Names with the same fold are the same name.

    Release 0.1.0 read the header `a, b` above whole numbers as 'a,' and 'b', and runs hold those.
    """
    return fold_text(name.removesuffix(","))


def fold_text(text: str) -> str:
    """Without differences of letter case, spacing and width."""
    narrow = text if text.isascii() else unicodedata.normalize("NFC", text).translate(FULL_WIDTH)
    return _unscientific(" ".join(narrow.casefold().split()))


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    parts = re.split(r"([0-9]{1,18})", fold(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """The most frequent spelling of each fold."""
    spellings: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings.setdefault(fold(name), name)
    return spellings


def repeated(names: Iterable[str]) -> list[str]:
    counts = Counter(map(fold, names))
    return [name for name, count in counts.items() if count > 1]


def positional_name(index: int) -> str:
    return f"column_{index + 1}"


def are_positional(names: Iterable[str]) -> bool:
    return all(_POSITIONAL.fullmatch(name) for name in names)


def match_columns(features: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is: by name, or by position among columns that have no names."""
    if len(features) == len(wanted) and (are_positional(features) or are_positional(wanted)):
        return list(range(len(wanted)))
    places = {fold(name): index for index, name in enumerate(features)}
    missing = [name for name in wanted if fold(name) not in places]
    if missing and are_positional(features):
        raise InputError(
            f"has no header, and {plural(len(features), 'feature')} where the model takes "
            f"{len(wanted)}; add a header that names them"
        )
    if missing:
        taken = set(map(fold, wanted))
        spare = [name for name in features if fold(name) not in taken]
        noun = "column" if len(missing) == 1 else "columns"
        raise InputError(f"lacks the {noun} {quoted(missing)}{suggestion(missing[0], spare)}")
    return [places[fold(name)] for name in wanted]


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each path below the folder that all share, without its suffix if that tells none apart."""
    whole = [path.absolute() for path in paths]
    shared = os.path.commonpath([path.parent for path in whole])
    names = [path.relative_to(shared) for path in whole]
    bare = [name.with_name(name.name.partition(".")[0] or name.name) for name in names]
    return list(map(str, bare if len(set(bare)) == len(set(names)) else names))
