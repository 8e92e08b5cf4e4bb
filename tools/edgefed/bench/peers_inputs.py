"""The same work for every contender: clients' rows, a model with its first weights, settings."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgefed.bench.stock.task import Task
from edgefed.simulation.scenario import Scenario
from edgefed_common.data import DataOptions, Table, hold_out
from edgefed_common.data.write import write_csv
from edgefed_common.plan import Plan
from edgefed_common.settings import Settings
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.survey import agree_schema

SHARES = 10
_SETTINGS = Settings(learning_rate=0.05, schedule="constant", early_stop_window=0)
FLAGS = (
    *("--learning-rate", _SETTINGS.learning_rate, "--set", f"schedule={_SETTINGS.schedule}"),
    *("--early-stop-window", _SETTINGS.early_stop_window),
)
"""The same, for edgefed's commands."""


@dataclass(frozen=True)
class Inputs:
    folder: Path
    steps_in_an_epoch: int

    @classmethod
    def write(cls, table: Table, folder: Path) -> "Inputs":
        """edgefed gets raw CSV files. The peers get their rows scaled and held out for them."""
        folder.mkdir()
        write_csv(table, folder / "all.csv")
        clients = Scenario.divide(table, "iid", SHARES, _SETTINGS, DataOptions()).clients
        local = {name: hold_out(share) for name, share in clients.items()}
        surveys = {name: data.survey() for name, data in local.items()}
        schema = agree_schema(surveys, None, _SETTINGS.max_weight_ratio).schema
        for number, (name, data) in enumerate(local.items()):
            write_csv(clients[name], folder / f"{number}.csv")
            (x, y), (held_out_x, held_out_y) = (
                rows.take(np.arange(len(rows)))
                for rows in (data.training(schema), data.held_out(schema))
            )
            np.savez(folder / str(number), x=x, y=y, held_out_x=held_out_x, held_out_y=held_out_y)
        compiled = KerasToolchain().compile(_SETTINGS, schema)
        (folder / "model.keras").write_bytes(compiled.keras)
        layout = Plan.from_bytes(compiled.plan).layout
        np.savez(folder / "weights", *layout.split(np.frombuffer(compiled.weights, np.float32)))
        most_rows = max(survey.training_rows for survey in surveys.values())
        return cls(folder, math.ceil(most_rows / _SETTINGS.batch_size))

    def task_file(self, folder: Path, clients: int, rounds: int, whole_epoch: bool = False) -> Path:
        return Task(
            inputs=str(self.folder),
            metrics=str(folder / "metrics.csv"),
            clients=clients,
            rounds=rounds,
            batch_size=_SETTINGS.batch_size,
            learning_rate=_SETTINGS.first_learning_rate,
            steps_per_execution=self.steps_in_an_epoch if whole_epoch else 1,
        ).save(folder / "task.json")
