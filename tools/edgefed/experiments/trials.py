"""From a sweep's points to the runs that they need, with everything checked on the way."""

import hashlib
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgefed import datasets
from edgefed.experiments.measures import Extra, extras_for
from edgefed.experiments.sweep_file import CASE, Point, Sweep, Values, place_name
from edgefed.simulation.scenario import settings_for, use_for
from edgefed_common.data import DataOptions, Table
from edgefed_common.data.options import split_lists
from edgefed_common.errors import InputError, suggestion
from edgefed_common.settings import Settings, absolute_paths, parse_settings
from edgefed_common.toolchain import Precision
from edgefed_models.catalogue import check_model, read_model
from edgefed_server.training import check_settings, read_server_file

_PACKAGES = (
    *("edgefed", "flwr", "numpy", "keras", "tensorflow"),
    *("ai-edge-litert", "dp-accounting", "tflite-micro"),
)


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """All that decides a run's result. Its hash names the run, so a change makes another run."""

    settings: Settings
    options: DataOptions
    clients: int | None
    partition: str | None
    """None on a fleet."""
    test_by: str | None = None
    sha256: dict[str, str]
    """Of the data, and of each file that a setting names."""
    start_from: str | None
    """The run whose model this one starts from."""
    server: str | None
    extras: tuple[Extra, ...]
    versions: dict[str, str]

    @property
    def run(self) -> str:
        # A file counts by its content, so a folder can be moved to another machine and resumed.
        paths: dict[str, Any] = {key: "" for key in self.sha256 if key != "data"}
        placeless = replace(self, settings=replace(self.settings, **paths))
        return hashlib.sha256(msgspec.json.encode(placeless, order="sorted")).hexdigest()[:12]


@dataclass(frozen=True, eq=False)
class Trial:
    """A point with one seed. Points that differ only in `precision` share their run."""

    point: Point
    precision: Precision
    recipe: Recipe
    table: Table | None
    start: "Trial | None"

    @property
    def name(self) -> str:
        place = {axis: value for axis, value in self.point.place.items() if axis != "precision"}
        return place_name({**place, "seed": self.recipe.settings.seed})


class _Own(msgspec.Struct):
    """A point's keys that are neither settings nor ways to read data."""

    data: str | None = None
    clients: int | None = None
    partition: str = "iid"
    test_by: str | None = None
    precision: Precision = "float32"
    start_from: str | None = None


@contextmanager
def blaming(sweep: Sweep, point: Point) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        where = f" ({point.name})" if point.place else ""
        raise InputError(f"{sweep.path}{where}: {error}") from None


def plan_trials(
    sweep: Sweep, server: str | None = None, devices: tuple[str, ...] = ()
) -> list[Trial]:
    """Each seed in turn, so that a sweep that is cut short has whole seeds.

    `server` identifies the fleet's, and is None in a simulation.
    """
    planner = _Planner(sweep, server, devices)
    return [planner.trial(point, seed) for seed in sweep.seeds for point in sweep.chosen]


def file_hashes(settings: Settings, options: DataOptions) -> dict[str, str]:
    hashes = {
        key: read_server_file(path, options, settings.task).digest()
        for key in ("test_data", "public_data")
        if (path := getattr(settings, key))
    }
    if model := read_model(settings.model):
        scaling = Path(settings.model).with_name("model.json")
        model += scaling.read_bytes() if scaling.is_file() else b""
        hashes["model"] = hashlib.sha256(model).hexdigest()
    return hashes


class _Planner:
    def __init__(self, sweep: Sweep, server: str | None, devices: tuple[str, ...]) -> None:
        self._sweep, self._server, self._devices = sweep, server, devices
        self._versions = _versions()
        self._tables: dict[object, tuple[Table, str]] = {}
        self._hashes: dict[object, dict[str, str]] = {}

    def trial(self, point: Point, seed: int) -> Trial:
        with blaming(self._sweep, point):
            return self._trial(point, seed)

    def _trial(self, point: Point, seed: int) -> Trial:
        values: Values = absolute_paths(point.values, self._sweep.path.parent) | {"seed": seed}
        split_lists(values)
        own, options = _taken(values, _Own), _taken(values, DataOptions)
        if self._server:
            table, hashes = None, dict[str, str]()
            settings = parse_settings(values)
            settings = replace(settings, devices=self._devices or settings.devices)
            check_settings(settings)
            check_model(settings.model)
        else:
            table, digest = self._table(own, options, use_for(values, own.partition, own.test_by))
            settings, hashes = settings_for(table, values), {"data": digest}
        files = (settings.model, settings.test_data, settings.public_data, options)
        if files not in self._hashes:
            self._hashes[files] = file_hashes(settings, options)
        start = self._start(point, own.start_from, seed) if own.start_from else None
        recipe = Recipe(
            settings=settings,
            options=options,
            clients=None if self._server else own.clients,
            partition=None if self._server else own.partition,
            test_by=own.test_by,
            sha256=hashes | self._hashes[files],
            start_from=start.recipe.run if start else None,
            server=self._server,
            extras=() if self._server else extras_for(self._sweep.measures),
            versions=self._versions,
        )
        return Trial(point, own.precision, recipe, table, start)

    def _table(self, own: _Own, options: DataOptions, use: datasets.Use) -> tuple[Table, str]:
        if own.data is None:
            raise InputError('no data; add data = "NAME or FILE" under [settings], or use --fleet')
        key = (own.data, options, use)
        if key not in self._tables:
            try:
                table = datasets.load(self._source(own.data), options, *use)
            except datasets.UnavailableError as error:
                others = "; or choose others with --cases" * self._sweep.varies("data")
                raise InputError(f"{error}{others if self._sweep.cases else ''}") from None
            self._tables[key] = table, table.digest()
        return self._tables[key]

    def _source(self, data: str) -> str:
        """A data set's name, or else a path from the sweep file's folder."""
        if data in datasets.NAMES:
            return data
        path = self._sweep.path.parent / Path(data).expanduser()
        if not (path.suffix or path.exists()) and (hint := suggestion(data, datasets.NAMES)):
            raise InputError(f"no file or data set {data!r}{hint}")
        return str(path.absolute())

    def _start(self, point: Point, case: str, seed: int) -> Trial:
        """With the same seed and data, it has set the same test rows aside."""
        points = [other for other in self._sweep.points if other.place.get(CASE) == case]
        if not points:
            cases = [str(other.place.get(CASE, "")) for other in self._sweep.points]
            raise InputError(f"start_from names no case {case!r}{suggestion(case, cases)}")
        (start,) = (other for other in points if other.place | {CASE: 0} == point.place | {CASE: 0})
        if "start_from" in start.values:
            raise InputError(f"the case {case!r} has a start_from itself; chains are not run")
        for key in ("data", "test_data", *DataOptions.__struct_fields__):
            if key != "holdout_share" and start.values.get(key) != point.values.get(key):
                raise InputError(
                    f"the case {case!r} has another {key}, so it may have trained on these test "
                    "rows; make them the same"
                )
        return self._trial(start, seed)


def _taken(values: Values, record: Any) -> Any:
    """Take a record's keys out of `values`."""
    given = {}
    for field in msgspec.structs.fields(record):
        if field.name in values:
            value = values.pop(field.name)
            try:
                given[field.name] = msgspec.convert(value, field.type, strict=False)
            except msgspec.ValidationError as error:
                reason = str(error).replace("`", "").lower()
                if "enum" in reason:
                    reason = "docs/experiments.md lists the choices"
                raise InputError(f"{field.name} cannot be {value!r}: {reason}") from None
    return record(**given)


def _versions() -> dict[str, str]:
    versions = {"python": ".".join(platform.python_version_tuple()[:2])}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
