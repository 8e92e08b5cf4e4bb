"""Generated sensor logs, shaped like Dry Bean: 16 features and 7 classes that are easy to learn."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FEATURES = tuple(f"sensor_{number}" for number in range(16))
CLASSES = tuple(f"state_{number}" for number in range(7))

_CENTRES = np.random.default_rng(0).normal(0, 1.2, (len(CLASSES), len(FEATURES)))


def draw(random: np.random.Generator, rows: int) -> tuple[NDArray[np.float64], list[str]]:
    labels = random.integers(len(CLASSES), size=rows)
    return random.normal(_CENTRES[labels]), [CLASSES[label] for label in labels]


class SensorLog:
    def __init__(self, path: Path, seed: int, rows: int) -> None:
        self.path = path
        self._random = np.random.default_rng([1, seed])
        path.write_text(",".join([*FEATURES, "label"]) + "\n")
        self.grow(rows)

    def grow(self, rows: int, *, mislabelled: bool = False) -> None:
        values, labels = draw(self._random, rows)
        if mislabelled:
            labels = labels[1:] + labels[:1]
        with self.path.open("a") as file:
            for row, label in zip(values, labels, strict=True):
                file.write(",".join([*(f"{value:.4f}" for value in row), label]) + "\n")
