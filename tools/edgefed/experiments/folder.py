"""The folder that a sweep fills. docs/experiments.md describes it."""

import fcntl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgefed.experiments.measures import Figures, figures_of
from edgefed.experiments.trials import Recipe, file_hashes
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import check_writable, write_atomically
from edgefed_common.settings import Settings
from edgefed_common.stored import DamagedError, read_json, to_json
from edgefed_common.tasks import leading
from edgefed_common.toolchain import PRECISIONS, Precision
from edgefed_server.records import Summary
from edgefed_server.run_folder import KERAS, RunFolder

FOLDER_FORMAT = 1

_INDEX, _RESULT, _LOCK = "sweep.json", "result.json", ".lock"


class Result(msgspec.Struct, frozen=True):
    """result.json. It is written last, so a run that has one is whole."""

    recipe: dict[str, Any]
    status: str
    figures: dict[Precision, Figures]
    curve: list[float | None]
    """The task's leading figure from round 0 on: on the test rows, or else the held-out rows."""
    data: str
    rows: int | None
    clients: int
    notices: list[str]


class _Index(msgspec.Struct):
    format: int


def diverged(summary: Summary) -> bool:
    """That is a result. Any other aborted run says nothing about its settings."""
    return summary.status == "aborted" and "diverged" in (summary.reason or "")


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    def check(self) -> None:
        """Refuse a folder that is neither free nor a sweep's."""
        index = self.path / _INDEX
        if not index.is_file():
            check_writable(self.path)
            if any(self.path.glob("[!.]*")):
                raise InputError(
                    f"{self.path} is not empty and holds no sweep; choose another --out"
                )
            return
        try:
            read_json(index, _Index, FOLDER_FORMAT)
        except DamagedError as error:
            raise InputError(f"{error}; choose another --out") from None

    @contextmanager
    def in_sole_use(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / _LOCK).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise EdgefedError(
                    f"another sweep is writing to {self.path}; wait for it, or choose another --out"
                ) from None
            yield

    def write_index(self, content: Mapping[str, Any]) -> None:
        self.write(_INDEX, to_json({"format": FOLDER_FORMAT, **content}))

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    def run_folder(self, run: str) -> RunFolder:
        return RunFolder((self.path / "runs" / run).resolve())

    def finished_runs(self) -> set[str]:
        return {path.parent.name for path in self.path.glob(f"runs/*/{_RESULT}")}

    def result(self, run: str) -> Result | None:
        """None for a run that is still to do, as one whose result is damaged is."""
        try:
            content = (self.run_folder(run).path / _RESULT).read_bytes()
            return msgspec.json.decode(content, type=Result)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def settings_of(self, recipe: Recipe) -> Settings:
        if recipe.start_from is None:
            return recipe.settings
        if self.result(recipe.start_from) is None:
            raise EdgefedError("the run that it starts from has not finished")
        model = self.run_folder(recipe.start_from).path / KERAS
        return replace(recipe.settings, model=str(model))

    def record(self, recipe: Recipe, extras: Mapping[Precision, Figures] = {}) -> None:
        """Take the figures of a run that has ended, or raise if it gives none."""
        folder = self.run_folder(recipe.run)
        summary, rounds = folder.summary(), folder.rounds()
        if summary.status == "aborted" and not diverged(summary):
            raise EdgefedError(summary.reason)
        for key, digest in file_hashes(recipe.settings, recipe.options).items():
            if digest != recipe.sha256[key]:
                raise EdgefedError(f"{getattr(recipe.settings, key)} changed during the sweep")
        side = "server_" if summary.files["float32"].test else "client_"
        result = Result(
            recipe=msgspec.to_builtins(recipe),
            status="diverged" if diverged(summary) else summary.status,
            figures={p: figures_of(summary, rounds, p) | extras.get(p, {}) for p in PRECISIONS},
            curve=[figure and figure.value for figure in (leading(r, side) for r in rounds)],
            data=summary.data.name,
            rows=summary.data.rows,
            clients=summary.data.clients,
            notices=summary.notices,
        )
        write_atomically(folder.path / _RESULT, to_json(result))
