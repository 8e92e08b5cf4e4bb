"""LEAF's JSON shards, and FEMNIST (Caldas et al., "LEAF", 2018)."""

from pathlib import Path

import msgspec
import numpy as np

from edgefed.datasets import shakespeare
from edgefed.datasets.members import Members, files_in
from edgefed_common.data import read_table
from edgefed_common.data.names import natural_order
from edgefed_common.errors import InputError

_USER_LIST_BYTES = 1 << 24
"""A shard lists its users before their rows."""
_IMAGE = (28, 28, 1)
_FEMNIST = {"features": ["grey"], "classes": np.arange(62)}
"""Classes keep their numbers: 0-9, then A-Z, then a-z. As names, A and a would be one class."""


class _User(msgspec.Struct):
    x: list[list[float] | str]
    y: list[int | float | str]


class _Shard(msgspec.Struct):
    user_data: dict[str, msgspec.Raw]


def shards_at(path: Path) -> list[Path]:
    """A shard, or the files of a folder that has JSON files alone, if the first is a shard."""
    files = [file for file in path.glob("[!.]*") if file.is_file()] if path.is_dir() else [path]
    files.sort(key=lambda file: natural_order(file.name))
    if not files or not all(file.suffix.lower() == ".json" and file.is_file() for file in files):
        return []
    with files[0].open("rb") as first:
        return files if b'"user_data"' in first.read(_USER_LIST_BYTES) else []


def femnist(folder: Path) -> Members:
    subset = folder / "femnist_subset.npz"
    if not subset.is_file():
        return read_shards(files_in(folder, "*.json"))
    table = read_table(subset, group_by="writer")
    x, y = table.x.reshape(-1, *_IMAGE), np.array(table.classes)[table.y].astype(np.int64)
    return {"x": x, "y": y, "writer": table.groups, **_FEMNIST}


def read_shards(files: list[Path]) -> Members:
    """Images of 784 pixels are FEMNIST's, text is Shakespeare's, and other rows make a table."""
    parts, labels, users = [], [], []
    for file in files:
        try:
            content = file.read_bytes().removeprefix(b"\xef\xbb\xbf")
            # One user at a time: as Python floats, a whole shard takes gigabytes.
            for name, raw in sorted(msgspec.json.decode(content, type=_Shard).user_data.items()):
                user = msgspec.json.decode(raw, type=_User)
                if len(user.x) != len(user.y):
                    raise ValueError(f"{name} has {len(user.x)} rows and {len(user.y)} labels")
                if user.x:
                    x, y = _arrays(user)
                    parts.append(x)
                    labels.append(y)
                    users += [name] * len(y)
                    if (x.shape[1:], x.dtype) != (parts[0].shape[1:], parts[0].dtype):
                        raise ValueError(f"{name}'s rows are unlike the others")
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(
                f"{file.name} is not in LEAF's format ({error}); save other tables as CSV"
            ) from None
    if not parts:
        raise InputError(f"{files[0].name} has no rows")
    members = {"x": np.concatenate(parts), "y": np.concatenate(labels), "user": np.array(users)}
    if parts[0].shape[1:] == _IMAGE:
        return {**members, "writer": members["user"], **_FEMNIST}
    if parts[0].dtype == np.uint8:
        return {**members, "speaker": members["user"], **shakespeare.TOKENS}
    return members


def _arrays(user: _User) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(user.x[0], str):
        if any(len(str(letter)) != 1 for letter in user.y):
            raise ValueError("each row of text needs its next character as the label")
        x = np.array([shakespeare.tokens(str(text)) for text in user.x])
        return x, shakespeare.tokens("".join(map(str, user.y)))
    x = np.array(user.x, np.float32)
    if x.shape[1] == np.prod(_IMAGE) and 0 <= x.min() <= x.max() <= 1:
        x = np.round(x * 255).astype(np.uint8).reshape(-1, *_IMAGE)
    return x, np.array(user.y)
