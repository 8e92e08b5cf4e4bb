"""How a live model did on the fleet's newest rows. docs/formats.md describes the file."""

from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from edgefed_common.files import write_atomically
from edgefed_common.stored import DamagedError, read_json, to_sealed_json
from edgefed_common.tasks import Score
from edgefed_server.damage import DamagedStateError

FORMAT = 1
_FILE = "evaluation.json"


class FeatureChange(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    mean: float | None = None
    deviation: float | None = None
    missing: float
    mean_before: float | None = None
    deviation_before: float | None = None
    missing_before: float | None = None
    shift: float | None
    """The mean's, in the training data's deviations. For categories, the share that has moved."""
    drift: str | None
    """What was seen, if the change is large."""


class DeviceEvaluation(msgspec.Struct, frozen=True, kw_only=True):
    rows: int
    new: bool
    """All have come since the model's training session. If not, only held-out ones were scored."""
    score: Score | None
    compared_with: Literal["own rows", "training data"]
    drifted: list[str]
    features: list[FeatureChange]


class Evaluation(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    model: str
    version: int
    dataset: str | None
    time: float
    score: Score | None
    published_score: Score | None
    cautions: list[str]
    devices: dict[str, DeviceEvaluation]
    left_out: dict[str, str]

    def drifting(self) -> list[str]:
        return [name for name, device in self.devices.items() if device.drifted]


def save_evaluation(folder: Path, evaluation: Evaluation) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / _FILE, to_sealed_json(evaluation))


def read_evaluation(folder: Path) -> Evaluation:
    try:
        return read_json(folder / _FILE, Evaluation, FORMAT)
    except DamagedError:
        again = f"run `edgefed server evaluate {folder.name}`, which replaces it"
        raise DamagedStateError(folder / _FILE, again) from None


def evaluated(folder: Path) -> list[Path]:
    """The folder of each model that has an evaluation."""
    return sorted(path.parent for path in folder.glob(f"*/{_FILE}"))


def outline(folder: Path) -> Evaluation:
    """With only the features that have drifted: a status is asked for often."""
    found = (folder / _FILE).stat()
    return _outline(folder, found.st_ino, found.st_mtime_ns)


@lru_cache(maxsize=64)
def _outline(folder: Path, *stamp: int) -> Evaluation:
    whole = read_evaluation(folder)
    devices = {
        name: replace(device, features=[one for one in device.features if one.drift])
        for name, device in whole.devices.items()
    }
    return replace(whole, devices=devices)
