"""The engine that trains the Keras model itself: any layer, on a GPU where TensorFlow sees one."""

import contextlib
import functools
import math
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from edgefed_common.engine import CancelledError, Instructions, Rows, to_the_end
from edgefed_common.epoch import Tracker, epoch_chunks
from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats, Mask, flatten
from edgefed_common.plan import HUBER_DELTA, MOMENTUM, Plan

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# A Jetson's GPU shares the system's memory, and TensorFlow would otherwise claim all of it.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")

import keras as keras_api
import tensorflow as tf

from edgefed_common.keras_graph import call_layers

_OPTIMIZERS = {
    "sgd": keras_api.optimizers.SGD,
    "momentum": functools.partial(keras_api.optimizers.SGD, momentum=MOMENTUM),
    "adam": keras_api.optimizers.Adam,
}
_LOSSES = {
    "cross_entropy": keras_api.losses.sparse_categorical_crossentropy,
    "huber": lambda labels, y: keras_api.losses.huber(labels[:, None], y, HUBER_DELTA),
}
_EVALUATION_ROWS = 256


class KerasEngine:
    """Fits `Engine`. One thread at a time may use it."""

    def __init__(self, plan: Plan, keras: bytes, threads: int = 1) -> None:
        # TensorFlow keeps the number that it had when it first ran in this process.
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
        self._plan = plan
        self._model = _load(keras)
        if [tuple(w.shape) for w in self._model.weights] != [t.shape for t in plan.layout.tensors]:
            raise EdgefedError(
                "the Keras model differs from the plan; use the server's Keras version"
            )
        self._optimizer = _OPTIMIZERS[plan.optimizer]()
        self._optimizer.build(self._model.trainable_weights)
        self._dropout_masks: list[Any] = []
        self._model.call = lambda x, training, mask=None: call_layers(
            self._call, self._model, x, training=training
        )
        self._compiled_step = tf.function(self._step, reduce_retracing=True, autograph=False)
        self._predict = tf.function(self._model, reduce_retracing=True, autograph=False)

    def train(
        self,
        weights: Floats,
        rows: Rows,
        instructions: Instructions,
        mask: Mask | None = None,
        cancelled: Callable[[], bool] = bool,
        enough: Callable[[int], bool] = to_the_end,
    ) -> tuple[Floats, float]:
        kept = np.ones_like(weights) if mask is None else mask.astype(np.float32)
        self._restart(weights * kept, instructions)
        round_inputs = (
            self._trainable(weights * kept),
            self._trainable(kept),
            tf.constant(instructions.proximal_mu, tf.float32),
            tf.constant(instructions.weight_decay, tf.float32),
        )
        size = self._plan.batch_size
        tracker = Tracker(len(rows), size)
        batches = (
            [array[start : start + size] for array in chunk]
            for epoch in range(instructions.epochs)
            for chunk in epoch_chunks(self._plan, rows, instructions, epoch)
            for start in range(0, len(chunk.labels), size)
        )
        for batch in batches:
            if cancelled():
                raise CancelledError
            tracker.add(len(batch[0]), float(self._compiled_step(*batch, *round_inputs)))
            if enough(tracker.steps):
                break
        trained = np.where(kept, flatten(self._model.get_weights()), np.float32(0))
        return trained, tracker.mean_loss()

    def log_probabilities(self, weights: Floats, x: Floats) -> Floats:
        self._model.set_weights(self._plan.layout.split(weights))
        result = np.empty((len(x), self._plan.classes), np.float32)
        for start in range(0, len(x), _EVALUATION_ROWS):
            part = slice(start, start + _EVALUATION_ROWS)
            result[part] = self._predict(x[part], training=False)
        if self._plan.loss != "cross_entropy":
            return result
        return np.log(np.maximum(result, np.finfo(np.float32).tiny), out=result)

    def _restart(self, weights: Floats, instructions: Instructions) -> None:
        self._model.set_weights(self._plan.layout.split(weights))
        for slot in self._optimizer.variables:
            slot.assign(tf.zeros(slot.shape, slot.dtype))
        self._optimizer.learning_rate = instructions.learning_rate
        # A variable that is no weight is the state of a layer's random numbers.
        known = {id(weight) for weight in self._model.weights}
        generators = (v for v in self._model.variables if id(v) not in known)
        random = np.random.default_rng(instructions.seed)
        for state in generators:
            state.assign(random.integers(2**31, size=state.shape))

    def _trainable(self, flat: Floats) -> list[Any]:
        tensors = dict(
            zip(map(id, self._model.weights), self._plan.layout.split(flat), strict=True)
        )
        return [tf.constant(tensors[id(weight)]) for weight in self._model.trainable_weights]

    def _call(self, layer: Any, *args: Any, **kwargs: Any) -> Any:
        """Dropout takes the masks that a plan would, so that the engines agree."""
        drops = isinstance(layer, keras_api.layers.Dropout) and layer.rate and kwargs["training"]
        if drops and self._plan.dropouts:
            return args[0] * self._dropout_masks.pop(0)
        return layer(*args, **kwargs)

    def _step(
        self,
        x: Any,
        labels: Any,
        row_weights: Any,
        keep: Any,
        anchors: list[Any],
        masks: list[Any],
        proximal_mu: Any,
        weight_decay: Any,
    ) -> Any:
        start = 0
        for dropout in self._plan.dropouts:
            stop = start + math.prod(dropout.shape)
            self._dropout_masks.append(tf.reshape(keep[:, start:stop], (-1, *dropout.shape)))
            start = stop
        weights = self._model.trainable_weights
        with tf.GradientTape() as tape:
            y = self._model(x, training=True)
            losses = _LOSSES[self._plan.loss](labels, y)
            loss = tf.reduce_sum(losses * row_weights)
            penalized = loss + sum(self._model.losses)
        slopes = tape.gradient(penalized, weights, unconnected_gradients="zero")
        gradients = [
            (tf.convert_to_tensor(slope) + proximal_mu * (weight - anchor)) * mask
            for slope, weight, anchor, mask in zip(slopes, weights, anchors, masks, strict=True)
        ]
        # Keras's own weight decay, which its optimisers fix when the step is traced.
        for weight in weights:
            weight.assign_sub(weight * weight_decay * self._optimizer.learning_rate)
        self._optimizer.apply(gradients, weights)
        return loss


def _load(content: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.keras"
        path.write_bytes(content)
        try:
            return keras_api.saving.load_model(path, compile=False, safe_mode=True)
        # Keras lets through whatever a layer, h5py or TensorFlow raises.
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:300]
            raise EdgefedError(f"Keras cannot load the model in safe mode: {cause}") from None
