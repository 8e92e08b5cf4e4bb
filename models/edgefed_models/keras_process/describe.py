"""Reading a Keras model into an `Architecture`, and saving it so that weights can be put in."""

import io
import json
import re
import tempfile
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.keras_graph import call_layers
from edgefed_common.layout import Layout, TensorSpec
from edgefed_models import keras_file
from edgefed_models.architecture import Architecture, Node, Variable

_PLAIN_PENALTIES = (keras.regularizers.L1, keras.regularizers.L2, keras.regularizers.L1L2)
_MAX_MOMENTUM = 0.999
"""At 1 the moving statistics would never move, and at more than this float32 loses their steps."""


def describe(model: Any, loss: str, *, random_start: bool) -> tuple[Architecture, bytes]:
    """The model as data, and as a `.keras` file whose weights are yet to be filled in."""
    momenta: dict[int, float] = {}
    for layer in _updated_normalizations(model, model.inputs[0].shape[1:]):
        layer.momentum = min(layer.momentum, _MAX_MOMENTUM)
        for moving in (layer.moving_mean, layer.moving_variance):
            momenta[id(moving)] = momenta.get(id(moving), 1.0) * layer.momentum
    nodes = trace(model)
    content, offsets = _template(model)
    initializers = {}
    for node in nodes if random_start else ():
        for index in node.weights:
            key = model.weights[index].name.replace("recurrent_kernel", "recurrent")
            kind = node.config[f"{key}_initializer"]["class_name"]
            initializers[index] = "" if kind in ("Zeros", "Ones") else kind
    specs, variables = [], []
    for index, weight in enumerate(model.weights):
        name, shape = f"{index}/{weight.path}", tuple(weight.shape)
        momentum = momenta.get(id(weight))
        specs.append(TensorSpec(name, shape, weight.trainable, _is_kernel(weight), momentum))
        l1, l2 = (float(getattr(weight.regularizer, key, 0)) for key in ("l1", "l2"))
        variables.append(
            Variable(initializers.get(index, ""), l1, l2, weight.dtype, offsets[index])
        )
    if not any(spec.trainable for spec in specs):
        raise InputError("it has no trainable weights; unfreeze at least one layer")
    shape = tuple(model.inputs[0].shape[1:])
    return Architecture(shape, tuple(nodes), Layout(tuple(specs)), tuple(variables), loss), content


def _is_kernel(weight: Any) -> bool:
    """Compression would change a frozen layer, so only trainable kernels count."""
    return bool(weight.trainable and weight.name.endswith(("kernel", "embeddings")))


def _updated_normalizations(model: Any, shape: tuple[int, ...]) -> list[Any]:
    """Each batch normalisation, as often as one training step updates its moving statistics."""
    found = []

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("training") and layer.trainable:
            if isinstance(layer, keras.layers.TimeDistributed):
                _, steps, *step = args[0].shape
                found.extend(_updated_normalizations(layer.layer, tuple(step)) * steps)
            # Renormalisation's variance is no moving average.
            elif isinstance(layer, keras.layers.BatchNormalization) and not layer.renorm:
                found.append(layer)
        return layer(*args, **kwargs)

    call_layers(call, model, keras.Input(shape), training=True)
    return found


def trace(model: Any) -> list[Node]:
    """Every call of a layer, in order, with nested models opened up."""
    positions = {id(weight): index for index, weight in enumerate(model.weights)}
    x = keras.Input(model.inputs[0].shape[1:], dtype=model.inputs[0].dtype)
    sources = {id(x): 0}
    nodes: list[Node] = []
    alive = []

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        y = layer(*args, **kwargs)
        given = [value for value in keras.tree.flatten((args, kwargs)) if value is not None]
        inputs = [value for value in given if isinstance(value, keras.KerasTensor)]
        outputs = keras.tree.flatten(y)
        nodes.append(
            Node(
                kind=_kind(layer),
                name=layer.name,
                config=json.loads(json.dumps(keras.saving.serialize_keras_object(layer)["config"])),
                inputs=tuple(sources[id(value)] for value in inputs),
                weights=tuple(positions[id(weight)] for weight in getattr(layer, "weights", [])),
                shape=tuple(length or 1 for length in outputs[0].shape[1:]),
                obstacle=_obstacle(layer, args, kwargs),
                trains=kwargs.get("training") is not False,
            )
        )
        sources.update({id(output): len(nodes) for output in outputs})
        alive.append(outputs)
        return y

    call_layers(call, model, x)
    for node in nodes:
        # It carries an address in this process's memory, and would differ from run to run.
        node.config.pop("dtype", None)
    return nodes


def _kind(layer: Any) -> str:
    """`a + b` is an operation of the same name and meaning as the layer. Others are not."""
    name = type(layer).__name__
    known = isinstance(layer, keras.Layer) or name in ("Add", "Subtract", "Multiply")
    return name if known else f"keras.ops {name}"


def _obstacle(layer: Any, args: Any, kwargs: dict[str, Any]) -> str:
    if not all(isinstance(value, keras.KerasTensor) for value in keras.tree.flatten(args)):
        return "a constant operand"
    for key, value in kwargs.items():
        if any(
            keras.tree.flatten(keras.tree.map_structure(lambda v: v not in (None, False), value))
        ):
            return f"the argument {key}"
    if getattr(layer, "compute_dtype", "float32") not in ("float32", None):
        return f"dtype={layer.compute_dtype}"
    for weight in getattr(layer, "weights", []):
        if weight.regularizer and not isinstance(weight.regularizer, _PLAIN_PENALTIES):
            return type(weight.regularizer).__name__
    return ""


def _template(model: Any) -> tuple[bytes, dict[int, int]]:
    """Save the model with each tensor filled with its own number, to find it in the file."""
    weights = model.get_weights()
    model.set_weights([np.full_like(weight, index) for index, weight in enumerate(weights)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.keras"
        model.save(path)
        members = keras_file.unpack(path.read_bytes())
    model.set_weights(weights)

    offsets = {}

    def note(_: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            offsets[int(np.ravel(item[()])[0])] = item.id.get_offset()

    with h5py.File(io.BytesIO(members[keras_file.WEIGHTS])) as store:
        store.visititems(note)
    if len(offsets) != len(weights) or any(w.dtype.kind not in "fi" for w in weights):
        raise InputError("its weights are not plain numbers; save it unquantised, in float32")

    # The date and the objects' addresses would make equal models differ.
    numbers: dict[bytes, int] = {}
    members[keras_file.CONFIG] = re.sub(
        rb'(?<="shared_object_id": )\d+',
        lambda found: b"%d" % numbers.setdefault(found[0], len(numbers) + 1),
        members[keras_file.CONFIG],
    )
    members[keras_file.METADATA] = json.dumps({"keras_version": keras.version()}).encode()
    return keras_file.pack(members), offsets
