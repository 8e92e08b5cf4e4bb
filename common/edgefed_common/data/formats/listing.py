"""Which files a path names, how old each is, and the class that its name gives it."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from edgefed_common.data.limits import MAX_NAME_CHARACTERS
from edgefed_common.data.names import class_name, natural_order, tidy
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.errors import InputError, suggestion
from edgefed_common.wording import quoted

_DATA_FILES = [
    re.compile(rf"\.({suffixes})([.-][\d_-]+)?(\.gz)?$", re.I)
    for suffixes in ("csv|tsv|log|arff|xlsx|parquet|npz|wav", "txt|jsonl|ndjson|json")
]
"""The second kind counts only without the first, beside which it is mostly notes and settings."""
_NUMBER = re.compile(r"\d{1,18}", re.ASCII)
_ROTATED = re.compile(r"(.*[^.])\.(\d{1,4})(\.[a-z]+)?", re.I | re.ASCII)
_DATED = re.compile(
    r"[._-]?(?<!\d)(19[78]\d|20\d\d)([._-]?)[01]\d\2[0-3]\d(?:[T ._:-]?\d)*", re.ASCII
)
_YEAR_2000_S = 946_684_800
"""A clock that shows less was never set."""


def find_files(path: Path, options: DataOptions, notes: Notes, nested: bool = False) -> list[Path]:
    """A file, a folder's data files, or a pattern's matches, in the order of their names.

    With `nested`, as where folders name the classes, a folder's files are in folders below it.
    """
    path = path.expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        files = _in_folder(path, nested or options.class_source == "folder", notes)
    elif path.exists():
        raise InputError(f"{path} is not a plain file; save its rows to one first")
    elif glob.escape(str(path)) == str(path):
        near = [file.name for file in path.parent.glob("*")]
        raise InputError(f"no file {path}{suggestion(path.name, near)}")
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not (files := [file for file in matches if file.is_file()]):
            raise InputError(f"no file matches {path}")
    return sorted(files, key=lambda file: natural_order(str(file)))


def _in_folder(folder: Path, nested: bool, notes: Notes) -> list[Path]:
    entries = [entry for entry in folder.iterdir() if _is_visible(entry.name)]
    folders = [entry for entry in entries if entry.is_dir()]
    candidates = entries
    if nested and folders:
        candidates = [file for own in folders for file in _files_below(own)]
        entries = [*(entry for entry in entries if entry not in folders), *candidates]
    for kind in _DATA_FILES:
        if files := [file for file in candidates if kind.search(file.name) and file.is_file()]:
            if others := sorted(str(x.relative_to(folder)) for x in set(entries) - set(files)):
                why = "name or its place" if nested else "name"
                notes.say(f"passed over what is no data file by its {why}: {quoted(others)}")
            return files
    hint = "if it has a folder for each class, give --label-from folder, or " * (
        bool(folders) and not nested
    )
    raise InputError(
        f"the folder {folder} has no CSV, TSV, log, text, JSON, xlsx, ARFF, Parquet, npz or WAV "
        f"file; {hint}name other files with a pattern, such as 'logs/**/*.dat'"
    )


def _files_below(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = filter(_is_visible, folders)
        files += [Path(parent, name) for name in names if _is_visible(name)]
    return files


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$", "__MACOSX"))


def class_of(file: Path, named: Path, options: DataOptions) -> str | None:
    """The class of a file among those that the path `named` gave, if names give classes."""
    if not options.class_source:
        return None
    if options.class_source == "file":
        # Edge Impulse writes wave.1.csv. The point in load-0.5.csv is part of a number.
        name, found = file.name, re.split(r"(?<!\d)\.|\.(?!\d)", file.name)[0]
    else:
        parts = named.expanduser().parts
        root = Path(*takewhile(lambda part: glob.escape(part) == part, parts))
        root = named if named.is_dir() else root
        found = Path(os.path.abspath(file)).parent.name  # noqa: PTH100 (Links stay links.)
        name = "/".join(file.parent.parts[len(root.parts) :]) or found
    if options.label_pattern:
        match = re.search(options.label_pattern, name)
        if not match:
            raise InputError(f"--label-pattern {options.label_pattern!r} does not match {name!r}")
        groups = [match.groupdict().get("label"), *match.groups()] if match.groups() else [match[0]]
        found = next(filter(None, groups), "")
    label = class_name(tidy(found))
    if not 0 < len(label) <= MAX_NAME_CHARACTERS:
        raise InputError(
            f"{name!r} gives an empty or overlong class; --label-pattern finds another"
        )
    return label


def by_clock(files: Sequence[Path]) -> list[Path]:
    """In the order in which they were last written. A clock that was never set gives no age, so
    such files go last, where a limit on rows cannot discard them for being old."""
    times = {file: file.stat().st_mtime_ns for file in files}
    return sorted(files, key=lambda file: (times[file] < _YEAR_2000_S * 10**9, times[file]))


def oldest_first(files: Sequence[Path]) -> list[Path]:
    """The given order, but that the files of one log are put as their names say.

    A board without a clock of its own starts in the past, so their times cannot be trusted.
    """
    unzipped = [file.with_name(file.name.removesuffix(".gz") or file.name) for file in files]
    present = set(unzipped)
    logs: dict[tuple[Path, str], list[tuple[tuple[int, ...], int]]] = defaultdict(list)
    for place, file in enumerate(unzipped):
        log, age = _log_and_age(file, present)
        logs[file.parent, log].append((age, place))
    ordered = list(files)
    for log_files in logs.values():
        for (_, place), (_, rightful) in zip(log_files, sorted(log_files), strict=True):
            ordered[place] = files[rightful]
    return ordered


def _log_and_age(file: Path, present: set[Path]) -> tuple[str, tuple[int, ...]]:
    """What the names of a log's files share, and a key that rises from its oldest to its newest."""
    name, turns = file.name, 0
    if found := _ROTATED.fullmatch(name):
        live = found[1] + (found[3] or "")
        # log.csv.2, or log.2.csv beside log.csv: rotation numbers backwards.
        if file.with_name(live) in present or (not found[3] and "." in live):
            name, turns = live, int(found[2])
    if date := _DATED.search(name):
        digits = re.sub(r"\D", "", date[0])[:17].ljust(17, "0")
        return name.replace(date[0], ""), (int(date[1]) < 2000, int(digits), -turns)
    if len(counters := _NUMBER.findall(name)) == 1:  # Several may be a date with its day first.
        return _NUMBER.sub("/", name), (0, int(counters[0]), -turns)
    return name, (2, 0, -turns)
