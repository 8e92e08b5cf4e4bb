"""Fitting a user's model to the rows that it will get: their shape, and their scaling.

A model with a Normalization or a Rescaling before its first weights expects raw values, and devices
give it `(x - mean) / scale`. Such layers at its very start are taken out, since the schema can do
their work. Whatever the schema's scaling leaves undone, one Rescaling in their place does.
"""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.toolchain import Demands, RowShapeError
from edgefed_models.architecture import Node
from edgefed_models.jobs import Describe
from edgefed_models.keras_process.describe import trace
from edgefed_models.keras_process.editing import edited, unchanged
from edgefed_models.layers.basic import RESHAPES
from edgefed_models.layers.scaling import Doubles, scale_and_shift, trimmed

_REMAINDER = "edgefed_scaling"
"""The name of that Rescaling. A model that starts with it takes scaled rows already."""


class _Opening(NamedTuple):
    """The nodes that scale a model's input, and what they make of it: `x * gain + offset`."""

    nodes: list[int]
    gain: Doubles
    offset: Doubles


def with_shape(model: Any, shape: tuple[int, ...]) -> Any:
    """The model on float32 rows of this shape, in batches of any size."""
    given = model.inputs[0]
    own = tuple(given.shape[1:])
    named = any(isinstance(getattr(model, end, None), dict) for end in ("input", "output"))
    if own == shape and given.shape[0] is None and given.dtype == "float32" and not named:
        return model
    for candidate in (shape, (*shape, 1)):
        if len(own) == len(candidate):
            own = tuple(length or other for length, other in zip(own, candidate, strict=True))
    theirs, ours = ([length for length in each if length != 1] for each in (own, shape))
    either_is_flat = None not in own and 1 in (len(theirs), len(ours))
    if theirs != ours and not (either_is_flat and math.prod(own) == math.prod(shape)):
        raise RowShapeError(
            f"it takes rows of shape {tuple(given.shape[1:])} and the data's have shape {shape};"
            f" begin it with keras.Input({shape}), or leave columns out with --drop"
        )
    reshape = unchanged if own == shape else keras.layers.Reshape(own, name="reshape_for_rows")
    return edited(model, shape=shape, before=reshape)


def with_scaling(model: Any, job: Describe) -> tuple[Any, Demands]:
    """The model on scaled rows. Without a scaling in the job, they have the one that it demands."""
    nodes, weights = trace(model), model.get_weights()
    if job.extend or job.vocabulary or any(node.name.startswith(_REMAINDER) for node in nodes):
        return model, Demands()
    opening = _opening(nodes, weights, job.shape)
    further_in = _scales_before_weights(nodes, weights, opening.nodes)
    if not _changes_values((opening.gain, opening.offset)) and not further_in:
        return model, Demands()
    if not np.isfinite([opening.gain, opening.offset]).all():
        raise InputError("the layers that scale its input hold numbers that are NaN or infinite")

    gain, offset = (values.reshape(-1, job.shape[-1]) for values in opening[1:])
    demands = Demands(scales=True)
    by_feature = (gain == gain[0]).all() and (offset == offset[0]).all()
    if by_feature and (gain > 0).all() and not further_in:
        mean, scale = 0 - offset[0] / gain[0], 1 / gain[0]
        demands = Demands(True, tuple(mean.tolist()), tuple(scale.tolist()))
    remainder = unchanged
    if job.scale:
        scale = trimmed(opening.gain * job.scale)
        offset = trimmed(opening.gain * job.mean + opening.offset)
        remainder = keras.layers.Rescaling(scale.tolist(), offset.tolist(), name=_REMAINDER)
    replaced = dict.fromkeys(opening.nodes, unchanged)
    return edited(model, before=remainder, replaced=replaced), demands


def _scaling(node: Node, weights: list[Any]) -> tuple[Doubles, Doubles] | None:
    return scale_and_shift(node, [weights[index] for index in node.weights])


def _changes_values(scaling: tuple[Doubles, Doubles] | None) -> bool:
    """A Normalization that was never adapted does not, and leaves the work to the fleet."""
    return scaling is not None and bool((scaling[0] != 1).any() or scaling[1].any())


def _opening(nodes: list[Node], weights: list[Any], shape: tuple[int, ...]) -> _Opening:
    """Follow the input for as long as it has one user, which only scales or reshapes it."""
    places, gain, offset = [], np.ones(shape), np.zeros(shape)
    for place, node in enumerate(nodes):
        users = [other for other in nodes if place in other.inputs]
        if users != [node] or node.inputs != (place,) or math.prod(node.shape) != gain.size:
            break
        if scaling := _scaling(node, weights):
            scale, shift = (np.broadcast_to(each, node.shape).reshape(shape) for each in scaling)
            gain, offset = gain * scale, offset * scale + shift
            places.append(place)
        elif not only_reshapes(node):
            break
    return _Opening(places, gain, offset)


def only_reshapes(node: Node) -> bool:
    transposes = node.config.get("data_format") == "channels_first"
    return node.kind in RESHAPES and not transposes and not node.obstacle


def _scales_before_weights(nodes: list[Node], weights: list[Any], opening: list[int]) -> bool:
    """Whether raw values are expected further in, such as after a slice or on two branches."""
    untouched = [True]
    for place, node in enumerate(nodes):
        reached = all(untouched[source] for source in node.inputs)
        scales = node.kind in ("Normalization", "Rescaling")
        if reached and scales and place not in opening and _changes_values(_scaling(node, weights)):
            return True
        untouched.append(reached and (scales or not node.weights))
    return False
