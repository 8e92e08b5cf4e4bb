"""What is normal for this device, for each anomaly model. See edgefed_common.tasks.baseline."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgefed_common.errors import EdgefedError
from edgefed_common.files import write_atomically
from edgefed_common.stored import DamagedError, read_json, to_sealed_json
from edgefed_common.tasks.baseline import BASELINE_FORMAT, Baseline

_LEARN = "`edgefed-agent learn` takes this device's rows as the normal ones"


class _Stored(msgspec.Struct, frozen=True):
    format: int
    baseline: Baseline


@dataclass(frozen=True)
class BaselineFile:
    path: Path
    mode: int = 0o600

    def read(self) -> Baseline:
        try:
            return read_json(self.path, _Stored, BASELINE_FORMAT).baseline
        except FileNotFoundError:
            raise EdgefedError(f"the device has no baseline for this model yet; {_LEARN}") from None
        except DamagedError as error:
            raise EdgefedError(f"{error}; {_LEARN}") from None

    def write(self, baseline: Baseline) -> None:
        content = to_sealed_json(_Stored(BASELINE_FORMAT, baseline))
        write_atomically(self.path, content, mode=self.mode)
