"""Model files: checking a user's `.keras` or `.h5`, and putting weights into our own `.keras`."""

import io
import json
import re
import subprocess
import sys
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats, flatten
from edgefed_models.architecture import Architecture, Blueprint

SUFFIXES = (".keras", ".h5", ".hdf5")

CONFIG = "config.json"
WEIGHTS = "model.weights.h5"
METADATA = "metadata.json"
WHOLE_H5 = "model.h5"
"""Not of Keras's format: where `read` puts a `.h5` file, in place of the weights."""

MAX_WEIGHTS = 10_000_000
# Room for that many float32 weights and the two further copies that Adam saves with them.
MAX_FILE_MB = 128
_MAX_CONFIG_MB = 8
_MB = 2**20
_HDF5 = b"\x89HDF"
_H5_TIMEOUT_S = 20
_RESAVE = "save it again with model.save('model.keras')"
_PACKAGES = ("keras", "tf_keras", "tensorflow_model_optimization")
_LOADERS = ("TFSMLayer", "TorchModuleWrapper")


def read(path: Path) -> bytes:
    """The model in a user's file, as an archive with nothing else in it."""
    try:
        if not path.is_file():
            raise InputError(f"no model file {path}")
        if path.stat().st_size > MAX_FILE_MB * _MB:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_MB} MB for a model")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    try:
        # Until TensorFlow 2.12, a file named .keras was HDF5 too.
        members = (_h5_members if content.startswith(_HDF5) else _zip_members)(content, path)
        keras_version(members)
        _check_config(json.loads(members[CONFIG]), path)
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OverflowError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
    ) as error:
        raise InputError(
            f"{path} is damaged or is not a Keras model ({error}); {_RESAVE}"
        ) from None
    return pack(members)


def keras_version(members: Mapping[str, bytes]) -> tuple[int, int]:
    """The major and minor version of the Keras that saved it."""
    major, minor = re.findall(r"\d+", json.loads(members[METADATA])["keras_version"])[:2]
    return int(major), int(minor)


def check_weight_count(count: int) -> None:
    if count > MAX_WEIGHTS:
        raise InputError(f"it has {count:,} weights, and the limit is {MAX_WEIGHTS:,}")


def _zip_members(content: bytes, path: Path) -> dict[str, bytes]:
    limits_mb = {METADATA: _MAX_CONFIG_MB, CONFIG: _MAX_CONFIG_MB, WEIGHTS: MAX_FILE_MB}
    members = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name, limit_mb in limits_mb.items():
            entry = archive.getinfo(name)
            if entry.file_size > limit_mb * _MB:
                raise InputError(f"{path} expands past the limit of {limit_mb} MB for its {name}")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("Keras does not compress in this way")
            with archive.open(entry) as member:
                # The size bounds the inflation too, in case the archive understates it.
                members[name] = member.read(entry.file_size + 1)
    if not members[WEIGHTS].startswith(_HDF5):
        raise ValueError(f"{WEIGHTS} is not HDF5")
    return members


def _h5_header(content: bytes) -> tuple[str | None, str]:
    """HDF5 has no checksums, and damage can crash its library or hang it. So it runs apart."""
    command = [sys.executable, "-P", "-m", "edgefed_models.h5_header"]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=_H5_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise ValueError("reading it does not end") from None
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "HDF5")
    config, version = json.loads(done.stdout)
    return config, version


def _h5_members(content: bytes, path: Path) -> dict[str, bytes]:
    config, version = _h5_header(content)
    if config is None:
        raise InputError(
            f"{path} holds no model's layers, at most its weights; build the model, call"
            f" load_weights, and {_RESAVE}"
        )
    if len(config) > _MAX_CONFIG_MB * _MB:
        raise InputError(f"{path} is past the limit of {_MAX_CONFIG_MB} MB for its layers")
    metadata = json.dumps({"keras_version": version})
    return {METADATA: metadata.encode(), CONFIG: config.encode(), WHOLE_H5: content}


def _check_config(config: dict[str, Any], path: Path) -> None:
    # Until TensorFlow 2.4, a functional model was a Model.
    functional = config["class_name"] == "Model" and "layers" in config["config"]
    if config["class_name"] not in ("Sequential", "Functional") and not functional:
        raise InputError(
            f"{path} holds a {config['class_name']}, which needs its own Python code;"
            " use a Sequential or functional model"
        )
    for entry in objects(config):
        kind, inner = entry["class_name"], entry.get("config")
        if kind in ("Lambda", "__lambda__"):
            raise InputError(
                f"{path} has a Lambda layer or a lambda function, which would run code from the"
                " file; replace it with Keras's own layers"
            )
        foreign = str(entry.get("module", "keras")).partition(".")[0] not in _PACKAGES
        reads_a_file = isinstance(inner, dict) and isinstance(inner.get("vocabulary"), str)
        if foreign or reads_a_file or kind in _LOADERS:
            raise InputError(
                f"{path} uses {inner if kind == 'function' else kind}, which needs code or data"
                " from outside the file; replace it with Keras's own layers"
            )


def objects(value: Any) -> Iterator[dict[str, Any]]:
    """Every serialised object but those of a loss or an optimiser, which are never loaded."""
    if isinstance(value, dict):
        if "class_name" in value:
            yield value
        value = [child for key, child in value.items() if key != "compile_config"]
    if isinstance(value, list):
        for child in value:
            yield from objects(child)


def unpack(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(members: Mapping[str, bytes]) -> bytes:
    """An archive without dates, so that equal content gives equal bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def with_weights(content: bytes, architecture: Architecture, weights: Floats) -> bytes:
    """The same file with other weights. HDF5 keeps each tensor in one piece, with no checksum."""
    members = unpack(content)
    store = bytearray(members[WEIGHTS])
    tensors = architecture.layout.split(weights)
    for variable, tensor in zip(architecture.variables, tensors, strict=True):
        values = tensor.astype(variable.dtype).tobytes()
        store[variable.offset_bytes : variable.offset_bytes + len(values)] = values
    return pack(members | {WEIGHTS: bytes(store)})


def weights_in(content: bytes, blueprint: Blueprint) -> bytes | None:
    """A file's weights, if it stores them just as the blueprint's does. A run's model does."""
    store, architecture = unpack(content).get(WEIGHTS, b""), blueprint.architecture
    if len(store) != len(unpack(blueprint.keras)[WEIGHTS]):
        return None
    places = zip(architecture.variables, architecture.layout.tensors, strict=True)
    weights = flatten([np.frombuffer(store, v.dtype, t.size, v.offset_bytes) for v, t in places])
    rebuilt = unpack(with_weights(blueprint.keras, architecture, weights))[WEIGHTS]
    return weights.tobytes() if rebuilt == store else None
