"""Making a user's model end in one quantity, scaled as the schema's target is."""

import math
from typing import Any

import keras
import numpy as np

from edgefed_common.errors import InputError
from edgefed_models.jobs import Describe
from edgefed_models.keras_process.describe import trace
from edgefed_models.keras_process.editing import edited
from edgefed_models.keras_process.model_output import endings_of

_TRIAL_ROWS = 64
_CLEARLY = math.log(4)
_UNBOUNDED = {"linear", "leaky_relu", "leakyrelu", "prelu", ""}
_IN_UNITS = (
    "the model seems to answer in the label's own units, so it gets a last layer that scales "
    "its answers as the fleet's labels are scaled"
)


def with_quantity(model: Any, job: Describe) -> tuple[Any, tuple[str, ...]]:
    """The model, and what its user should be told."""
    shape = tuple(model.outputs[0].shape[1:])
    if None in shape or math.prod(shape) != 1:
        raise InputError(
            f"it has an output of shape {shape}, and regression predicts one number; "
            "end it with Dense(1)"
        )
    if len(shape) != 1:
        model = edited(model, after=keras.layers.Reshape((1,), name="flatten_for_quantity"))
    if job.extend:
        return model, ()
    mean, scale = job.target
    if _answers_in_units(model, job):
        scaling = keras.layers.Rescaling(1 / scale, -mean / scale, name="scale_the_quantity")
        return edited(model, after=scaling), (_IN_UNITS,)
    if bounded := sorted(endings_of(trace(model)) - _UNBOUNDED):
        raise InputError(
            f"it ends in {', '.join(bounded)}, which cannot give every value of a scaled label; "
            "end it with Dense(1) and no activation"
        )
    return model, ()


def _answers_in_units(model: Any, job: Describe) -> bool:
    """Scaled labels have a mean square of 1. A model that was trained on raw ones is far from it.

    One that is untrained may be taken either way, and learns either way.
    """
    random, size = np.random.default_rng(0), (_TRIAL_ROWS, *job.shape)
    x = random.random(size) if job.vocabulary else random.normal(size=size)
    y = np.asarray(keras.tree.flatten(model(x.astype(np.float32), training=False))[0], float)
    mean, scale = job.target
    with np.errstate(all="ignore"):
        as_scaled, as_raw = (np.log(np.mean(v**2)) for v in (y, (y - mean) / scale))
    near_zero = as_scaled < 0 and as_raw > 0  # As an untrained model's answers are.
    return bool(abs(as_raw) + _CLEARLY * (1 + 2 * near_zero) < abs(as_scaled) and as_raw < 3)
