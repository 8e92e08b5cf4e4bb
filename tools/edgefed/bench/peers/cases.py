"""The models on which edgefed is measured, each with its rows and its batch size."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgefed_common.engine import Labels
from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1") | {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}
LEARNING_RATE = 0.001


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    classes: int
    rows: int
    batch_size: int
    vocabulary: int = 0
    built_in: bool = True

    @property
    def schema(self) -> Schema:
        width = self.shape[-1]
        features, labels = (tuple(map(str, range(count))) for count in (width, self.classes))
        return Schema(features, labels, (0.0,) * width, (1.0,) * width, self.shape, self.vocabulary)

    def settings(self, folder: Path) -> Settings:
        """A model that is not built in is a user's file, which this leaves in the folder."""
        path = folder / f"{self.name}.keras"
        if not self.built_in and not path.exists():
            line = [sys.executable, "-P", "-m", "edgefed.bench.peers.keras_models", str(folder)]
            if (saving := subprocess.run(line, capture_output=True, text=True)).returncode:
                raise EdgefedError(f"Keras cannot build {self.name}: {saving.stderr[-2000:]}")
        return Settings(
            model=self.name if self.built_in else str(path),
            optimizer="sgd",
            batch_size=self.batch_size,
            learning_rate=LEARNING_RATE,
        )

    def generated(self, rows: int) -> tuple[Floats, Labels]:
        random, size = np.random.default_rng(0), (rows, *self.shape)
        if self.vocabulary:
            x = random.integers(self.vocabulary, size=size).astype(np.float32)
        else:
            x = random.standard_normal(size, np.float32)
        return x, random.integers(self.classes, size=rows, dtype=np.int32)


# 1,088 rows are one of ten clients' share of Dry Bean. FLEdge's models have its batch sizes.
_TEN = (
    Case("bean-cnn", (16,), 7, 1088, 32),
    Case("femnist-cnn", (28, 28, 1), 62, 512, 32),
    Case("activity-cnn", (128, 6), 6, 512, 32, built_in=False),
    Case("blond-cnn", (192, 68), 12, 512, 128),
    Case("blond-lstm", (192, 68), 12, 512, 128),
    Case("blond-densenet", (192, 68), 12, 256, 128),
    Case("ds-cnn", (49, 10, 1), 12, 256, 32, built_in=False),
    Case("shakespeare-lstm", (80,), 80, 64, 32, vocabulary=80),
    Case("blond-resnet", (192, 68), 12, 256, 128),
    Case("resnet-8", (32, 32, 3), 10, 128, 32, built_in=False),
)
TEN_MODELS = tuple(case.name for case in _TEN)
CASES = {case.name: case for case in (*_TEN, Case("bean-cnn-large", (16,), 7, 1088, 32))}
