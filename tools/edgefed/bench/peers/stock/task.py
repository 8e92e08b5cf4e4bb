"""What every stock peer trains, and how its server notes a round."""

import json
import sys
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = list[NDArray[Any]]

_NOT_ON_A_DEVICE = ("matplotlib", "pandas", "scipy", "sklearn")
"""Keras loads these where it finds them, which would charge a peer 160 MB for edgefed's extras."""


@dataclass(frozen=True)
class StockTask:
    """`inputs` holds model.keras, its weights.npz, and each client's scaled rows."""

    inputs: str
    metrics: str
    clients: int
    rounds: int
    batch_size: int
    learning_rate: float
    steps_per_execution: int = 1

    def save(self, path: Path) -> Path:
        path.write_text(json.dumps(asdict(self)))
        return path

    @classmethod
    def load(cls, path: object) -> "StockTask":
        return cls(**json.loads(Path(str(path)).read_text()))

    def first_weights(self) -> Weights:
        return list(np.load(Path(self.inputs, "weights.npz")).values())

    def note_round(self, scores: list[tuple[int, Any]]) -> None:
        """Takes each client's held-out rows and accuracy. The columns are named as edgefed's."""
        rows, accuracies = zip(*scores, strict=True)
        path = Path(self.metrics)
        lines = path.read_text().count("\n") if path.exists() else 0
        with path.open("a") as file:
            header = "" if lines else "round,clients_ok,client_accuracy\n"
            accuracy = np.average(accuracies, weights=rows)
            file.write(f"{header}{max(1, lines)},{len(scores)},{accuracy}\n")

    def fit(self, client: int, weights: Weights) -> tuple[Weights, int]:
        model, rows = _model(self), _rows(self, client)
        model.set_weights(weights)
        model.fit(rows["x"], rows["y"], batch_size=self.batch_size, verbose=0)
        return model.get_weights(), len(rows["y"])

    def evaluate(self, client: int, weights: Weights) -> tuple[float, int, float]:
        model, rows = _model(self), _rows(self, client)
        model.set_weights(weights)
        x, y = rows["held_out_x"], rows["held_out_y"]
        loss, accuracy = model.evaluate(x, y, batch_size=len(y), verbose=0)
        return loss, len(y), accuracy


@cache
def _model(task: StockTask) -> Any:
    """Built and traced once in a process. The tutorials do that for every message."""
    for name in _NOT_ON_A_DEVICE:
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    import keras

    model = keras.saving.load_model(Path(task.inputs, "model.keras"))
    model.compile(
        keras.optimizers.SGD(task.learning_rate),
        "sparse_categorical_crossentropy",
        metrics=["accuracy"],
        steps_per_execution=task.steps_per_execution,
    )
    return model


@cache
def _rows(task: StockTask, client: int) -> dict[str, NDArray[Any]]:
    return dict(np.load(Path(task.inputs, f"{client}.npz")))
