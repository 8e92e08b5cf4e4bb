"""Reading a sweep file into its points. docs/experiments.md describes the format."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from edgefed.experiments.measures import MEASURES
from edgefed_common.data.options import DataOptions
from edgefed_common.errors import InputError, suggestion
from edgefed_common.settings import Settings, read_toml

SWEEP_FORMAT = 1
MAX_RUNS = 10_000
CASE = "case"

SIMULATION_KEYS = ("data", "clients", "partition", "test_by")
_KEYS = (
    *Settings.__struct_fields__,
    *DataOptions.__struct_fields__,
    *SIMULATION_KEYS,
    "precision",
    "start_from",
)

Values = dict[str, Any]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]


class _File(msgspec.Struct):
    format: int = SWEEP_FORMAT
    title: str = ""
    notes: str = ""
    seeds: Annotated[int, Meta(ge=1, le=MAX_RUNS)] | Annotated[list[Seed], Meta(min_length=1)] = 3
    measures: tuple[str, ...] = ()
    settings: Values = {}
    cases: dict[str, Values] = {}
    grid: Values | list[Values] = {}


@dataclass(frozen=True, eq=False)
class Point:
    """One combination, which is run once for each seed."""

    place: Values
    """Its case, and its value on each axis of its grid."""
    values: Values

    @property
    def name(self) -> str:
        return place_name(self.place) or "the settings"


@dataclass(frozen=True)
class Sweep:
    path: Path
    title: str
    notes: str
    seeds: tuple[int, ...]
    measures: tuple[str, ...]
    points: tuple[Point, ...]
    cases: tuple[str, ...]
    """The ones to run."""

    @property
    def chosen(self) -> list[Point]:
        return [p for p in self.points if not self.cases or p.place[CASE] in self.cases]

    @property
    def axes(self) -> list[str]:
        return list(dict.fromkeys(axis for point in self.points for axis in point.place))

    def varies(self, key: str) -> bool:
        return len({repr(point.values.get(key)) for point in self.points}) > 1

    def narrowed(self, seeds: int | None, cases: Collection[str]) -> "Sweep":
        """With the seeds from 0 in place of the file's, and only some of its cases."""
        for name in cases:
            if name not in self.cases:
                hint = suggestion(name, self.cases) or f"; it has {_listed(self.cases)}"
                raise InputError(f"{self.path.name} has no case {name!r}{hint}")
        sweep = replace(
            self,
            seeds=tuple(range(seeds)) if seeds else self.seeds,
            cases=tuple(cases) or self.cases,
        )
        _check_size(len(sweep.chosen) * len(sweep.seeds))
        return sweep


def read_sweep(path: Path) -> Sweep:
    content = read_toml(path)
    try:
        file = _checked(content)
        seeds = tuple(range(file.seeds) if isinstance(file.seeds, int) else file.seeds)
        _check_distinct("seeds", seeds)
        points = tuple(_points(file, len(seeds)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    title, notes = file.title or path.stem, file.notes.strip()
    return Sweep(path, title, notes, seeds, file.measures, points, tuple(file.cases))


def place_name(place: Mapping[str, Any]) -> str:
    return ", ".join(
        written(value) if axis == CASE else f"{axis}={written(value)}"
        for axis, value in place.items()
    )


def written(value: object) -> str:
    """A value on an axis, as tables and plots show it."""
    if isinstance(value, list):
        return ",".join(map(written, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value).removesuffix(".0" * isinstance(value, float))


def _checked(content: Values) -> _File:
    if isinstance(version := content.get("format"), int) and version > SWEEP_FORMAT:
        raise InputError(f"its format is {version}, which needs a newer edgefed")
    for key in content:
        if key in _File.__struct_fields__:
            continue
        if key.replace("-", "_") in _KEYS and key != "seed":
            raise InputError(f"{key} belongs under [settings], or as a list under [grid]")
        hint = suggestion(key, _File.__struct_fields__)
        raise InputError(
            f"no key {key!r}{hint or f'; it takes {_listed(_File.__struct_fields__)}'}"
        )
    try:
        file = msgspec.convert(content, _File)
    except msgspec.ValidationError as error:
        text = str(error).replace("`", "").replace(" - at $.", " in ").replace("object", "table")
        raise InputError(text[0].lower() + text[1:]) from None
    for name in file.measures:
        if name not in MEASURES:
            hint = suggestion(name, MEASURES) or "; docs/experiments.md lists them"
            raise InputError(f"no measure {name!r}{hint}")
    _check_distinct("measures", file.measures)
    return file


def _points(file: _File, seeds: int) -> Iterable[Point]:
    base = _with_known_keys(file.settings)
    grids = [_axes(grid) for grid in (file.grid if isinstance(file.grid, list) else [file.grid])]
    cases = [({CASE: name}, _with_known_keys(case)) for name, case in file.cases.items()]
    combinations = sum(math.prod(map(len, grid.values())) for grid in grids)
    _check_size(combinations * max(len(cases), 1) * seeds)
    names = set()
    for (place, case), grid in itertools.product(cases or [({}, {})], grids or [{}]):
        for key in case.keys() & grid.keys():
            raise InputError(f"{key} is in both [grid] and the case {place[CASE]!r}; remove one")
        for combination in itertools.product(*grid.values()):
            chosen = dict(zip(grid, combination, strict=True))
            point = Point(place | chosen, base | case | chosen)
            if point.name in names:
                raise InputError(f"two grids both have the point ({point.name}); remove one")
            names.add(point.name)
            yield point


def _axes(grid: Values) -> dict[str, list[Any]]:
    axes = _with_known_keys(grid)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise InputError(
                f"{key} under [grid] needs a list of values; a single one goes under [settings]"
            )
        _check_distinct(key, values)
    return axes


def _with_known_keys(values: Values) -> Values:
    known: Values = {}
    for given, value in values.items():
        key = given.replace("-", "_")
        if key in ("seed", *_File.__struct_fields__):
            name = "seeds" if key == "seed" else key
            raise InputError(f"{given} is misplaced: put {name} at the top, above every [table]")
        if key not in _KEYS:
            raise InputError(f"no setting {given!r}{suggestion(key, _KEYS)}")
        if key in known:
            raise InputError(f"{key} is given twice; remove one")
        known[key] = value
    return known


def _check_distinct(key: str, values: Iterable[object]) -> None:
    seen = set()
    for text in map(written, values):
        if text in seen:
            raise InputError(f"{key} has {text} twice; remove one")
        seen.add(text)


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"that makes {runs:,} runs, and the limit is {MAX_RUNS:,}; split the file")


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
