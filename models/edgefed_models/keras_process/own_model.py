"""Loading a user's model, without running any code from its file."""

import inspect
import io
import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from edgefed_common.errors import InputError
from edgefed_models import keras_file
from edgefed_models.architecture import Node
from edgefed_models.jobs import Describe

_DECOMPRESSORS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}


def load(content: bytes) -> tuple[Any, tuple[str, ...]]:
    """What `keras_file.read` gave as a Keras 3 model, and what its user should be told."""
    members = keras_file.unpack(content)
    version = keras_file.keras_version(members)
    config = json.loads(members[keras_file.CONFIG], object_hook=_without_optimizer)
    with _refusing_failure():
        _check_stateless(config)
        _check_self_contained(members.get(keras_file.WEIGHTS) or members[keras_file.WHOLE_H5])
        if version < (3, 0):
            from edgefed_models.keras_process import keras2

            keras2.admit(config)
            with _saved(members, config) as path:
                return keras2.load(path)
        if version < (3, 16):
            _forget_default_training(config)
        with _saved(members, config) as path:
            check_size(_outline(path))
            return keras.saving.load_model(path, compile=False, safe_mode=True), ()


@contextmanager
def _refusing_failure() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    # Keras lets through whatever a layer, h5py or TensorFlow raises.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"Keras cannot load it in safe mode: {cause}") from None


def _without_optimizer(entry: dict[str, Any]) -> dict[str, Any]:
    """Keras would build a nested model's loss and optimiser, even when told not to compile."""
    entry.pop("compile_config", None)
    return entry


def _check_stateless(config: dict[str, Any]) -> None:
    for entry in keras_file.objects(config):
        if isinstance(options := entry.get("config"), dict) and options.get("stateful"):
            raise InputError(
                f"its layer {options['name']} has stateful=True, and rows come in no order;"
                " leave that option out"
            )


def _check_self_contained(store: bytes) -> None:
    """HDF5 can name other files to read from, and plug-ins to decompress with."""
    sizes: list[int] = []

    def foreign(name: str, link: Any) -> str | None:
        if not isinstance(link, h5py.HardLink):
            return name
        if not isinstance(item := file[name], h5py.Dataset):
            return None
        sizes.append(item.nbytes)
        layout = item.id.get_create_plist()
        filters = {layout.get_filter(index)[0] for index in range(layout.get_nfilters())}
        return name if item.external or item.is_virtual or filters - _DECOMPRESSORS else None

    with h5py.File(io.BytesIO(store)) as file:
        if name := file.visititems_links(foreign):
            raise InputError(f"its weights {name!r} are a link, or need something outside the file")
    if sum(sizes) > keras_file.MAX_FILE_MB * 2**20:
        raise InputError(f"its weights expand past the limit of {keras_file.MAX_FILE_MB} MB")


def _forget_default_training(config: dict[str, Any]) -> None:
    """Before 3.16, Keras saved each Dropout as called with `training=False`, and ignored that."""
    for entry in keras_file.objects(config):
        layer = getattr(keras.layers, entry["class_name"], None)
        usual = layer and inspect.signature(layer.call).parameters.get("training")
        for node in entry.get("inbound_nodes", ()):
            if usual and node["kwargs"].get("training") is usual.default:
                node["kwargs"].pop("training", None)


@contextmanager
def _saved(members: dict[str, bytes], config: dict[str, Any]) -> Iterator[Path]:
    """The model as a file of its own format, with this configuration."""
    with tempfile.TemporaryDirectory() as folder:
        if keras_file.WHOLE_H5 in members:
            path = Path(folder) / "model.h5"
            path.write_bytes(members[keras_file.WHOLE_H5])
            with h5py.File(path, "r+") as file:
                file.attrs["model_config"] = json.dumps(config)
        else:
            path = Path(folder) / "model.keras"
            changed = {keras_file.CONFIG: json.dumps(config).encode()}
            path.write_bytes(keras_file.pack(members | changed))
        yield path


def _outline(path: Path) -> Any:
    """The model with no memory for its weights: a small file can describe a huge one."""
    with keras.StatelessScope(initialize_variables=False):
        if path.suffix == ".h5":
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
        else:
            config = json.loads(keras_file.unpack(path.read_bytes())[keras_file.CONFIG])
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
    # Keras would otherwise allocate them at its next chance.
    keras.utils.clear_session(free_memory=False)
    return model


def check_size(model: Any) -> None:
    keras_file.check_weight_count(sum(math.prod(weight.shape) for weight in model.weights))


def check_usable(model: Any) -> None:
    if not model.built:
        raise InputError("it was saved before it was built; begin it with keras.Input(shape)")
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise InputError(
            f"it has {len(model.inputs)} inputs and {len(model.outputs)} outputs;"
            " it needs one of each"
        )
    if not all(np.isfinite(weight).all() for weight in model.get_weights()):
        raise InputError("it has weights that are NaN or infinite")


def check_tokens(nodes: list[Node], job: Describe) -> None:
    for node in nodes:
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
