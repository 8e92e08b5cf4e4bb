"""`.keras` files, which are zip archives: checking a user's, and putting weights into our own."""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats, flatten
from edgefed_models.architecture import Architecture, Blueprint

CONFIG = "config.json"
WEIGHTS = "model.weights.h5"
METADATA = "metadata.json"

MAX_WEIGHTS = 10_000_000
# Room for that many float32 weights and the two further copies that Adam saves with them.
_MAX_FILE_MB = 128
_MAX_CONFIG_MB = 8
_MB = 2**20
_RESAVE = "save it again from Keras 3 with model.save('model.keras')"


def read(path: Path) -> bytes:
    """The model in a user's file, repacked with nothing else in it."""
    try:
        if not path.is_file():
            raise InputError(f"no model file {path}")
        if path.stat().st_size > _MAX_FILE_MB * _MB:
            raise InputError(f"{path} is larger than the limit of {_MAX_FILE_MB} MB for a model")
        with zipfile.ZipFile(path) as archive:
            members = _members(archive, path)
        config, metadata = json.loads(members[CONFIG]), json.loads(members[METADATA])
        _check_contents(config, str(metadata["keras_version"]), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
    ) as error:
        raise InputError(
            f"{path} is damaged or is not a Keras 3 model ({error}); {_RESAVE}"
        ) from None
    return pack(members)


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, bytes]:
    limits_mb = {METADATA: _MAX_CONFIG_MB, CONFIG: _MAX_CONFIG_MB, WEIGHTS: _MAX_FILE_MB}
    members = {}
    for name, limit_mb in limits_mb.items():
        entry = archive.getinfo(name)
        if entry.file_size > limit_mb * _MB:
            raise InputError(f"{path} expands past the limit of {limit_mb} MB for its {name}")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("Keras does not compress in this way")
        with archive.open(entry) as member:
            # The size bounds the inflation too, in case the archive understates it.
            members[name] = member.read(entry.file_size + 1)
    if not members[WEIGHTS].startswith(b"\x89HDF"):
        raise ValueError(f"{WEIGHTS} is not HDF5")
    return members


def _check_contents(config: dict[str, Any], version: str, path: Path) -> None:
    if int(version.partition(".")[0]) < 3:
        raise InputError(f"{path} was saved by Keras {version}; {_RESAVE}")
    if config["class_name"] not in ("Sequential", "Functional"):
        raise InputError(
            f"{path} holds a {config['class_name']}, which needs its own Python code;"
            " use a Sequential or functional model"
        )
    for entry in _objects(config["config"]):
        kind, module = entry["class_name"], entry.get("module", "keras")
        if kind in ("Lambda", "__lambda__"):
            raise InputError(
                f"{path} has a Lambda layer or a lambda function, which would run code from the"
                " file; replace it with Keras's own layers"
            )
        if kind in ("TFSMLayer", "TorchModuleWrapper") or str(module).partition(".")[0] != "keras":
            name = entry["config"] if kind == "function" else kind
            raise InputError(
                f"{path} uses {name}, which needs code from outside the file;"
                " replace it with Keras's own layers"
            )


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """Every serialised object that loading without the optimiser would build."""
    if isinstance(value, dict):
        if "class_name" in value:
            yield value
        value = [child for key, child in value.items() if key != "compile_config"]
    if isinstance(value, list):
        for child in value:
            yield from _objects(child)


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
    store, architecture = unpack(content)[WEIGHTS], blueprint.architecture
    if len(store) != len(unpack(blueprint.keras)[WEIGHTS]):
        return None
    places = zip(architecture.variables, architecture.layout.tensors, strict=True)
    weights = flatten([np.frombuffer(store, v.dtype, t.size, v.offset_bytes) for v, t in places])
    rebuilt = unpack(with_weights(blueprint.keras, architecture, weights))[WEIGHTS]
    return weights.tobytes() if rebuilt == store else None
