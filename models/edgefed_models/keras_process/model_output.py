"""Making a user's model end in a probability for each of the data's classes."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np

from edgefed_common.errors import InputError
from edgefed_models.architecture import Node
from edgefed_models.jobs import Describe
from edgefed_models.keras_process.describe import trace
from edgefed_models.keras_process.editing import Step, edited, unchanged
from edgefed_models.keras_process.model_input import only_reshapes
from edgefed_models.layers import LAYERS, activations

_NEW_CLASS_HANDICAP = 1.0
"""How far a new class's logit starts below the mean of the old ones."""
_SIGMOIDS = {"sigmoid", "hard_sigmoid"}
_TRIAL_SPREADS = (0, 0.1, 1, 1, 1, 3, 10, 100)


class _Head(NamedTuple):
    """A closing Dense layer, and the nodes after it, which only reshape, activate or drop out."""

    dense: int
    after: list[int]


def with_probabilities(model: Any, job: Describe) -> Any:
    shape = tuple(model.outputs[0].shape[1:])
    outputs = max(shape, default=1) if None not in shape else 0
    if not outputs or outputs != math.prod(shape):
        raise _other_outputs(f"an output of shape {shape}", job)
    if len(shape) != 1:
        model = edited(model, after=keras.layers.Reshape((outputs,), name="flatten_for_classes"))
    if (outputs, job.classes) == (1, 2):
        return _with_two_outputs(model, job)
    if outputs < job.classes and job.extend:
        model = _with_new_classes(model, job.classes)
    elif outputs != job.classes:
        raise _other_outputs(f"{outputs} output{'s' * (outputs > 1)}", job)

    if _adds_up_to_one(_trial_outputs(model, job)):
        return model
    endings = endings_of(trace(model))
    if endings <= _SIGMOIDS:
        raise InputError("it ends in a sigmoid; end it in a softmax, or with no activation")
    if endings == {"softmax"}:
        raise InputError(
            "its outputs come from a softmax, but do not add up to 1;"
            " end it in one softmax over the classes, or in an Average of such"
        )
    softmax = keras.layers.Softmax(name=f"softmax_after_{len(model.layers)}")
    return keras.Model(model.inputs[0], softmax(model.outputs[0]))


def _other_outputs(given: str, job: Describe) -> InputError:
    return InputError(
        f"it has {given} and the data has {job.classes} classes; end it with Dense({job.classes})"
    )


def _trial_outputs(model: Any, job: Describe) -> Any:
    """There are many ways to make probabilities, so they are told by what they are."""
    random, size = np.random.default_rng(0), (len(_TRIAL_SPREADS), *job.shape)
    # Below 1, every value is a token that an Embedding knows.
    x = random.random(size) if job.vocabulary else (random.normal(size=size).T * _TRIAL_SPREADS).T
    with np.errstate(all="ignore"):
        y = np.asarray(keras.tree.flatten(model(x.astype(np.float32), training=False))[0], float)
    return y[np.isfinite(y).all(axis=1)]


def _adds_up_to_one(y: Any) -> bool:
    # The tolerance suits float16.
    return bool(len(y) and y.min() >= 0 and np.allclose(y.sum(axis=1), 1, rtol=0, atol=5e-3))


def _activation(node: Node) -> str | None:
    """The name of the function in which a node ends, "" if that is unknown, or None for none."""
    if node.kind in activations.LAYERS and node.kind != "Activation":
        return node.kind.removeprefix("keras.ops ").lower()
    name = node.config.get("activation", "linear" if node.kind in LAYERS else "")
    if name == "linear":
        return "linear" if node.weights else None
    return name if isinstance(name, str) else ""


def endings_of(nodes: list[Node]) -> set[str]:
    """The last activation on each way to the output."""
    endings = [{"linear"}]
    for node in nodes:
        inherited = set().union(*(endings[source] for source in node.inputs))
        endings.append(inherited if (name := _activation(node)) is None else {name})
    return endings[-1]


def _head(nodes: list[Node]) -> _Head | None:
    place, after = len(nodes) - 1, []
    while place >= 0 and not (node := nodes[place]).weights:
        if not (only_reshapes(node) or node.kind in ("Dropout", "Activation") or _is_fixed(node)):
            return None
        after.append(place)
        place = node.inputs[0] - 1
    if place < 0 or node.kind != "Dense" or node.config["units"] != math.prod(node.shape):
        return None
    shared = sum(other.weights == node.weights for other in nodes) > 1
    return None if shared or len(node.weights) > 2 else _Head(place, after)


def _is_fixed(node: Node) -> bool:
    return _activation(node) in ("softmax", "sigmoid")


def _with_head(model: Any, nodes: list[Node], head: _Head, weights: list[Any]) -> Any:
    """The model with these weights in its closing Dense layer, and a softmax for any sigmoid."""

    def renamed(name: Any) -> Any:
        return "softmax" if name == "sigmoid" else name

    old = nodes[head.dense]
    changes = {"units": weights[0].shape[-1], "activation": renamed(old.config["activation"])}
    dense = keras.layers.Dense.from_config(old.config | changes)
    dense.build(weights[0].shape[:1])
    dense.set_weights(weights)
    replaced: dict[int, Step] = {
        head.dense: lambda x: dense(x if len(x.shape) == 2 else keras.layers.Flatten()(x))
    }
    for place in head.after:
        if only_reshapes(nodes[place]):
            replaced[place] = unchanged
        elif _is_fixed(nodes[place]):
            replaced[place] = keras.layers.Softmax(name=nodes[place].name)
    return edited(model, replaced=replaced)


def _with_new_classes(model: Any, classes: int) -> Any:
    """The model with more classes, which start unlikely, so that its predictions stay the same."""
    nodes = trace(model)
    if not (head := _head(nodes)) or endings_of(nodes) <= _SIGMOIDS:
        raise InputError(
            "the data has new classes, and only a closing Dense layer can grow for them"
        )
    weights = []
    for index, handicap in zip(nodes[head.dense].weights, (0.0, _NEW_CLASS_HANDICAP), strict=False):
        old = model.weights[index].numpy()
        new = np.repeat(old.mean(-1, keepdims=True) - handicap, classes - old.shape[-1], -1)
        weights.append(np.concatenate([old, new], -1))
    return _with_head(model, nodes, head, weights)


def _with_two_outputs(model: Any, job: Describe) -> Any:
    """One output is the second class's probability or its logit: sigmoid(z) = softmax(0, z)[1]."""
    nodes = trace(model)
    endings, head = endings_of(nodes), _head(nodes)
    if not endings <= {*_SIGMOIDS, "linear", ""}:
        raise InputError(
            f"its one output comes from {', '.join(sorted(endings - {''}))}, so it is neither a"
            " probability nor a logit; end it in a sigmoid, or with Dense(2)"
        )
    if head and _widens_exactly([nodes[place] for place in (head.dense, *head.after)]):
        old = [model.weights[index].numpy() for index in nodes[head.dense].weights]
        weights = [np.concatenate([np.zeros_like(each), each], -1) for each in old]
        return with_probabilities(_with_head(model, nodes, head, weights), job)

    y = _trial_outputs(model, job)
    is_probability = "linear" not in endings and 0 <= y.min() <= y.max() <= 1

    def both(y: Any) -> Any:
        second = y if is_probability else keras.layers.Activation("sigmoid")(y)
        return keras.layers.Concatenate()([keras.layers.Rescaling(-1.0, 1.0)(second), second])

    return edited(model, after=both)


def _widens_exactly(head: list[Node]) -> bool:
    """A constraint or a penalty on activity would mean something else for two outputs."""
    names = [name for node in head if (name := _activation(node)) not in (None, "linear")]
    limited = any(
        value and (key.endswith("_constraint") or key == "activity_regularizer")
        for node in head
        for key, value in node.config.items()
    )
    return names in ([], ["sigmoid"]) and not limited
