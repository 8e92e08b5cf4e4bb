"""Loading a user's model, and fitting it to the data."""

import json
import math
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from edgefed_common.errors import InputError
from edgefed_models import keras_file
from edgefed_models.architecture import Architecture, Node
from edgefed_models.jobs import Describe
from edgefed_models.keras_process.describe import trace

_NEW_CLASS_HANDICAP = 1.0
"""How far a new class's logit starts below the mean of the old ones."""


def load(content: bytes) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.keras"
        path.write_bytes(content)
        try:
            check_size(_outline(content))
            return keras.saving.load_model(path, compile=False, safe_mode=True)
        except InputError:
            raise
        # Keras lets through whatever a layer, h5py or TensorFlow raises.
        except Exception as error:
            cause = str(error).strip().partition("\n")[0][:300]
            raise InputError(f"Keras cannot load it in safe mode: {cause}") from None


def _outline(content: bytes) -> Any:
    """The model with no memory for its weights: a small file can describe a huge one."""
    config = json.loads(keras_file.unpack(content)[keras_file.CONFIG])
    config.pop("compile_config", None)
    with keras.StatelessScope(initialize_variables=False):
        model = keras.saving.deserialize_keras_object(config, safe_mode=True)
    # Keras would otherwise allocate them at its next chance.
    keras.utils.clear_session(free_memory=False)
    return model


def check_size(model: Any) -> None:
    count = sum(math.prod(weight.shape) for weight in model.weights)
    if count > keras_file.MAX_WEIGHTS:
        raise InputError(f"it has {count:,} weights, and the limit is {keras_file.MAX_WEIGHTS:,}")


def fitted(model: Any, job: Describe) -> Any:
    """The model, taking the data's rows as float32 and ending in a softmax over its classes."""
    if not model.built:
        raise InputError("it was saved before it was built; begin it with keras.Input(shape)")
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InputError(
            f"it has {len(model.inputs)} inputs and {len(model.outputs)} outputs;"
            " it needs one of each"
        )
    model = _taking(model, job.shape)
    shape = tuple(model.outputs[0].shape[1:])
    if len(shape) == 1 and shape[0] < job.classes and job.extend:
        model = _extended(model, job.classes)
    elif shape != (job.classes,):
        given = f"{shape[0]} outputs" if len(shape) == 1 else f"an output of shape {shape}"
        raise InputError(
            f"it has {given} and the data has {job.classes} classes;"
            f" end it with Dense({job.classes})"
        )
    ending = _activation(trace(model)[-1])
    if ending == "sigmoid":
        raise InputError("it ends in a sigmoid; end it in a softmax, or with no activation")
    if ending == "softmax":
        return model
    return keras.Model(
        model.inputs[0],
        keras.layers.Softmax(name=f"softmax_after_{len(model.layers)}")(model.outputs[0]),
    )


def _activation(node: Node) -> Any:
    return "softmax" if node.kind == "Softmax" else node.config.get("activation")


def _taking(model: Any, shape: tuple[int, ...]) -> Any:
    given = model.inputs[0]
    own = tuple(given.shape[1:])
    if own == shape and given.shape[0] is None and given.dtype == "float32":
        return model
    x = keras.Input(shape)
    for candidate in (shape, (*shape, 1)):
        if len(own) == len(candidate):
            own = tuple(length or other for length, other in zip(own, candidate, strict=True))
    same_axes = [n for n in own if n != 1] == [n for n in shape if n != 1]
    from_table = len(shape) == 1 and None not in own and math.prod(own) == shape[0]
    if not same_axes and not from_table:
        raise InputError(
            f"it takes rows of shape {tuple(given.shape[1:])} and the data's have shape {shape};"
            f" begin it with keras.Input({shape}), or leave columns out with --drop"
        )
    rows = (
        x if own == shape else keras.layers.Reshape(own, name=f"reshape_for_{len(model.layers)}")(x)
    )
    # Calling the layers afresh frees them from the first input's batch size and type.
    if isinstance(model, keras.Sequential):
        for layer in model.layers:
            rows = layer(rows)
    else:
        rows = model._run_through_graph(
            keras.tree.pack_sequence_as(model.input, [rows]), operation_fn=lambda layer: layer
        )
    return keras.Model(x, keras.tree.flatten(rows)[0])


def _extended(model: Any, classes: int) -> Any:
    """The model with more classes, which start unlikely, so that its predictions stay the same."""
    nodes = trace(model)
    last = nodes[-1] if nodes[-1].weights else nodes[nodes[-1].inputs[0] - 1]
    if last.kind != "Dense":
        raise InputError(
            "the data has new classes, and only a closing Dense layer can grow for them"
        )
    grown = [model.weights[index] for index in last.weights]

    def copy(layer: Any) -> Any:
        config = layer.get_config()
        if any(weight is grown[0] for weight in getattr(layer, "weights", [])):
            config["units"] = classes
        return type(layer).from_config(config)

    weights = model.get_weights()
    for index, handicap in zip(last.weights, (0.0, _NEW_CLASS_HANDICAP), strict=False):
        old = weights[index]
        new = np.repeat(old.mean(-1, keepdims=True) - handicap, classes - old.shape[-1], -1)
        weights[index] = np.concatenate([old, new], -1)
    larger = keras.models.clone_model(model, clone_function=copy, recursive=True)
    larger.set_weights(weights)
    return larger


def check_tokens(architecture: Architecture, job: Describe) -> None:
    for node in architecture.nodes:
        if node.kind == "Embedding" and not job.vocabulary:
            raise InputError(
                f"its layer {node.name} takes token numbers, and the data holds measurements,"
                " which are scaled"
            )
        if node.kind == "Embedding" and node.config["input_dim"] < job.vocabulary:
            raise InputError(
                f"its layer {node.name} knows {node.config['input_dim']} tokens,"
                f" and the data has {job.vocabulary}"
            )
