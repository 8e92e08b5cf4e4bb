"""Reading a Keras model into an `Architecture`, and saving it so that weights can be put in."""

import inspect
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
        inputs = filter(keras.backend.is_keras_tensor, keras.tree.flatten((args, kwargs)))
        outputs = keras.tree.flatten(y)
        if kwargs.get("training") and "training" in inspect.signature(layer.call).parameters:
            raise InputError(
                f"its layer {layer.name} is called with training=True, which an exported model"
                " cannot follow; leave that argument out"
            )
        operands = _operands(layer, args)
        config = keras.saving.serialize_keras_object(layer)["config"] | (operands or {})
        # The policy carries an address in this process's memory, and would differ from run to run.
        config.pop("dtype", None)
        nodes.append(
            Node(
                kind="keras.ops " * (not isinstance(layer, keras.Layer)) + type(layer).__name__,
                name=layer.name,
                config=json.loads(json.dumps(config)),
                inputs=tuple(sources[id(value)] for value in inputs),
                weights=tuple(positions[id(weight)] for weight in getattr(layer, "weights", [])),
                shape=tuple(length or 1 for length in outputs[0].shape[1:]),
                obstacle="a constant operand" if operands is None else _obstacle(layer, kwargs, y),
                trains=kwargs.get("training") is not False,
            )
        )
        sources.update({id(output): len(nodes) for output in outputs})
        alive.append(outputs)
        return y

    call_layers(call, model, x)
    return nodes


def _operands(layer: Any, args: tuple[Any, ...]) -> dict[str, Any] | None:
    """The arguments that are no tensors, as options of the node. None if they have no such form."""
    is_tensor = keras.backend.is_keras_tensor
    if all(map(is_tensor, keras.tree.flatten(args))):
        return {}
    if isinstance(layer, keras.Layer) or len(args) != 2:
        return None
    side, value = ("right", args[1]) if is_tensor(args[0]) else ("left", args[0])
    if any(map(is_tensor, keras.tree.flatten(value))):
        return None
    if type(layer).__name__ != "GetItem":
        array = np.asarray(value)
        within_a_row = array.ndim < len(args[side == "left"].shape) or len(array) == 1
        return {side: array.tolist()} if within_a_row else None
    key: list[Any] = []
    for entry in value if isinstance(value, list | tuple) else [value]:
        if isinstance(entry, slice):
            key.append([entry.start, entry.stop, entry.step])
        elif entry is None or entry is Ellipsis or type(entry) is int:
            key.append("..." if entry is Ellipsis else entry)
        else:
            return None
    return {"key": key}


def _obstacle(layer: Any, kwargs: dict[str, Any], y: Any) -> str:
    for key, value in kwargs.items():
        given = [each for each in keras.tree.flatten(value) if each is not None]
        if given and key != "training":
            return f"the argument {key}"
    inner = layer._flatten_layers() if isinstance(layer, keras.Layer) else []
    # A NumPy constant makes an operation's result float64, until the next layer.
    dtypes = {each.dtype for each in keras.tree.flatten(y)} - {"float64"}
    other = dtypes.union(each.compute_dtype for each in inner) - {"float32"}
    return f"dtype={min(other)}" if other else ""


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
