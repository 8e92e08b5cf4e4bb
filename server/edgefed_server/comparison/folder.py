"""The folder of a comparison. It grows by a model at a time."""

import csv
import io
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgefed_common.data import csv_cell
from edgefed_common.errors import InputError
from edgefed_common.files import write_atomically
from edgefed_common.step_cost import StepCost
from edgefed_common.workload import Workload

_FORMAT = 1


class _Format(msgspec.Struct):
    format: int


class _Stored(_Format):
    costs: list[StepCost]


@dataclass(frozen=True)
class ComparisonFolder:
    path: Path

    @property
    def picture(self) -> Path:
        return self.path / "comparison.png"

    def check_usable(self) -> None:
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise InputError(f"cannot write in {nearest}; choose another --out")
        self.costs()

    def costs(self) -> list[StepCost]:
        file = self.path / "comparison.json"
        if not file.exists():
            return []
        try:
            content = file.read_text(encoding="utf-8-sig")
            if msgspec.json.decode(content, type=_Format).format > _FORMAT:
                raise InputError(f"a newer edgefed wrote {file}; upgrade, or choose another --out")
            return msgspec.json.decode(content, type=_Stored).costs
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{file} is damaged ({error}); choose another --out") from None

    def add(self, workload: Workload, new: list[StepCost]) -> None:
        """A new figure replaces only that of the same device, set up alike, on the same work."""
        costs = list({_key(cost): cost for cost in (*self.costs(), *new)}.values())
        table = io.StringIO()
        writer = csv.writer(table)
        writer.writerow(StepCost.__struct_fields__)
        for cost in costs:
            cells = msgspec.structs.astuple(cost)
            writer.writerow(csv_cell(cell) if isinstance(cell, str) else cell for cell in cells)
        self.path.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / f"{workload.model}.workload", workload.to_bytes())
        write_atomically(self.path / "comparison.csv", table.getvalue().encode())
        stored = msgspec.json.encode(_Stored(_FORMAT, costs))
        write_atomically(self.path / "comparison.json", msgspec.json.format(stored))


def _key(cost: StepCost) -> tuple[object, ...]:
    work = cost.model, cost.parameters, cost.optimizer, cost.batch_size
    return cost.device, cost.engine, cost.threads, *work
