"""The report's tables, worked out from a run's records."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edgefed_common.data import csv_cell
from edgefed_common.tasks import leading
from edgefed_server import measured
from edgefed_server.records import ClientRecord, ClientResult, RoundRecord, Summary

Confusion = Sequence[Sequence[int]]

_LARGEST = 1e100
"""A rate beyond this comes of dividing by next to nothing, and is no measurement."""


class ClassResult(NamedTuple):
    name: str
    rows: int
    recall: float | None
    precision: float | None
    f1: float | None


class Mistake(NamedTuple):
    true: str
    predicted: str
    rows: int
    share: float
    """Of the true class's rows."""


@dataclass
class RunningTotal:
    """The measures of many rounds, without keeping them. None was never measured."""

    number: int = 0
    total: float | None = None
    most: float | None = None

    def add(self, value: float | None) -> None:
        if value is not None and abs(value) < _LARGEST:
            self.number += 1
            self.total = value + (self.total or 0)
            self.most = value if self.most is None else max(value, self.most)

    @property
    def mean(self) -> float | None:
        return None if self.total is None else self.total / self.number


_MEASURES = (
    "answer_seconds",
    "cpu_seconds",
    "ram_mb",
    "energy_joules",
    "temperature_c",
    "samples_per_second",
    "samples_per_second_per_watt",
)


@dataclass
class Client:
    name: str
    result: ClientResult = field(default_factory=lambda: ClientResult(None, 0, None, None))
    rounds_trained: int = 0
    rounds_failed: int = 0
    last_round: int = 0
    last_failure: ClientRecord | None = None
    measures: dict[str, RunningTotal] = field(default_factory=lambda: defaultdict(RunningTotal))


def class_results(classes: Sequence[str], confusion: Confusion) -> list[ClassResult]:
    results = []
    for index, name in enumerate(classes):
        right, true = confusion[index][index], sum(confusion[index])
        guessed = sum(row[index] for row in confusion)
        shares = _share(right, true), _share(right, guessed), _share(2 * right, true + guessed)
        results.append(ClassResult(name, true, *shares))
    return results


def weakest(classes: Sequence[ClassResult]) -> ClassResult | None:
    """The class with the lowest recall, unless every row was right."""
    flawed = (result for result in classes if result.recall is not None and result.recall < 1)
    return min(flawed, key=lambda result: result.recall or 0, default=None)


def mistakes(classes: Sequence[str], confusion: Confusion) -> list[Mistake]:
    """The commonest first."""
    found = [
        Mistake(true, predicted, rows, rows / total)
        for index, (true, row) in enumerate(zip(classes, confusion, strict=True))
        if (total := sum(row)) > row[index]
        for predicted, rows in zip(classes, row, strict=True)
        if rows and predicted != true
    ]
    return sorted(found, key=lambda mistake: -mistake.rows)


def client_results(summary: Summary, records: Iterable[ClientRecord]) -> list[Client]:
    """The worst first, then those with no score."""
    # clients.csv marks a name that a spreadsheet would take for a formula.
    clients = {csv_cell(name): Client(name, result) for name, result in summary.clients.items()}
    for record in records:
        key = record.client if record.client in clients else csv_cell(record.client)
        client = clients.get(key) or clients.setdefault(key, Client(record.client))
        client.last_round = record.round
        client.rounds_trained += record.status == "trained"
        if record.status == "failed":
            client.rounds_failed += 1
            client.last_failure = record
        for measure in _MEASURES:
            client.measures[measure].add(getattr(record, measure))
    return sorted(clients.values(), key=_standing)


def _standing(client: Client) -> float:
    if not (figure := leading(client.result)):
        return math.inf
    return -figure.value if figure.measure.falls else figure.value


def resources(rounds: Sequence[RoundRecord], clients: Sequence[Client]) -> dict[str, float | None]:
    """Means are over the rounds that trained; totals include round 0's evaluation."""
    trained = [record for record in rounds if record.round]
    return {
        **{
            name: measured.mean(getattr(record, name) for record in trained)
            for name in ("round_seconds", "cpu_seconds", "ram_mb")
        },
        **{
            name: measured.mean(client.measures[name].mean for client in clients)
            for name in ("samples_per_second", "samples_per_second_per_watt")
        },
        "bytes_up": sum(record.bytes_up for record in rounds),
        "bytes_down": sum(record.bytes_down for record in rounds),
        "energy_joules": measured.total(record.energy_joules for record in rounds),
    }


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
