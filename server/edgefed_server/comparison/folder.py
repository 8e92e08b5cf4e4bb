"""The folder of a comparison. It grows by a model at a time."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgefed_common.data import csv_cell
from edgefed_common.errors import InputError
from edgefed_common.files import check_writable, write_atomically
from edgefed_common.step_cost import StepCost
from edgefed_common.stored import DamagedError, read_json, to_json
from edgefed_common.workload import Workload

_FORMAT = 1


class _Costs(msgspec.Struct):
    format: int
    costs: list[StepCost]


@dataclass(frozen=True)
class ComparisonFolder:
    path: Path

    @property
    def picture(self) -> Path:
        return self.path / "comparison.png"

    def check_usable(self) -> None:
        check_writable(self.path)
        self.costs()

    def costs(self) -> list[StepCost]:
        file = self.path / "comparison.json"
        if not file.exists():
            return []
        try:
            return read_json(file, _Costs, _FORMAT).costs
        except DamagedError as error:
            raise InputError(f"{error}; choose another --out") from None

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
        write_atomically(self.path / "comparison.json", to_json(_Costs(_FORMAT, costs)))


def _key(cost: StepCost) -> tuple[object, ...]:
    work = cost.model, cost.parameters, cost.optimizer, cost.batch_size
    return cost.device, cost.engine, cost.threads, *work
