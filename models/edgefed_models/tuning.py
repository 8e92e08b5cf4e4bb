"""A KerasTuner search over small convolutional networks. Importing this starts TensorFlow."""

import math
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import keras_tuner
from keras import layers

SMALLEST = {"convolutions": 0, "hidden_layers": 0}

_FILTERS = (4, 8, 12, 16, 24, 32, 48, 64)
_UNITS = (8, 16, 24, 32, 48, 64, 96, 128, 192, 256)
_DRAWS_A_TRIAL = 40


@dataclass(frozen=True)
class Network:
    """Untrained, and of layers that plans and the firmware both support."""

    layers: str
    parameters: int
    save: Callable[[Path], None]


def build(choices: Mapping[str, Any], shape: tuple[int, ...], classes: int, seed: int) -> Network:
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    image = len(shape) == 3
    convolution = layers.Conv2D if image else layers.Conv1D
    pooling = layers.MaxPooling2D if image else layers.MaxPooling1D
    x = rows = keras.Input(shape)
    words = []
    for number in range(choices["convolutions"]):
        if len(x.shape) - 1 not in (2, 3):
            x = layers.Reshape((-1, shape[-1] if len(shape) > 1 else 1))(x)
        filters, size, pool = choices[f"filters_{number}"], choices["size"], choices["pool"]
        x = convolution(filters, size, padding="same", activation="relu")(x)
        words.append(f"conv {filters}x{size}")
        if pool > 1 and min(x.shape[1:-1]) >= 2 * pool:
            x = pooling(pool)(x)
            words.append(f"pool {pool}")
    x = layers.Flatten()(x)
    for number in range(choices["hidden_layers"]):
        x = layers.Dense(choices[f"units_{number}"], activation="relu")(x)
        words.append(f"dense {choices[f'units_{number}']}")
    model = keras.Model(rows, layers.Dense(classes, activation="softmax")(x), name="tuned")
    return Network(", ".join([*words, f"dense {classes}"]), model.count_params(), model.save)


def search(judge: Callable[[Mapping[str, Any]], float | None], trials: int, seed: int) -> None:
    """Put architectures to `judge` until it has given a loss for `trials` of them.

    It gives None for one that it refuses. Under a tight limit that is most of them, which would
    mislead a Bayesian search and costs a random one next to nothing.
    """
    failures: list[Exception] = []

    class Search(keras_tuner.RandomSearch):
        judged = 0

        def run_trial(self, trial: Any, verbose: int) -> float:
            try:
                loss = judge(trial.hyperparameters.values)
            except Exception as error:  # KerasTuner would print it and go on.
                failures.append(error)
                raise keras_tuner.errors.FatalError from error
            self.judged += loss is not None
            if self.judged == trials:
                self.oracle.max_trials = len(self.oracle.trials)
            return math.inf if loss is None else loss

    space = keras_tuner.HyperParameters()
    _declare(space)
    with tempfile.TemporaryDirectory() as folder:
        tuner = Search(
            objective=keras_tuner.Objective("held_out_loss", "min"),
            max_trials=_DRAWS_A_TRIAL * trials,
            # KerasTuner takes a seed of 0 for none, and counts up from it for each value drawn.
            seed=1 + seed * 1_000_000,
            hyperparameters=space,
            directory=folder,
        )
        try:
            tuner.search(verbose=0)
        except keras_tuner.errors.FatalError:
            if failures:
                raise failures[0] from None
            raise


def _declare(space: Any) -> None:
    space.Int("convolutions", 0, 3)
    with space.conditional_scope("convolutions", [1, 2, 3]):
        space.Choice("size", [3, 5])
        space.Choice("pool", [1, 2, 4])
    for number in range(3):
        with space.conditional_scope("convolutions", list(range(number + 1, 4))):
            space.Choice(f"filters_{number}", list(_FILTERS))
    space.Int("hidden_layers", 0, 2)
    for number in range(2):
        with space.conditional_scope("hidden_layers", list(range(number + 1, 3))):
            space.Choice(f"units_{number}", list(_UNITS))
