"""The arrays of .npz files, which may be larger than memory."""

import math
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from edgefed_common.errors import InputError

_BATCH_VALUES = 1 << 17


def array_header(
    file: IO[bytes], archive: zipfile.ZipFile, name: str
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"the array {name!r} holds Python objects, which are not safe to load; "
            "save it as numbers, or with .astype(str)"
        )
    if math.prod(shape) * dtype.itemsize > archive.getinfo(f"{name}.npy").file_size:
        raise ValueError(f"{name} is shorter than its shape {shape}")
    return shape, fortran, dtype


def member(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    with archive.open(f"{name}.npy") as file:
        shape, fortran, dtype = array_header(file, archive, name)
        return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran else "C")


def batch_rows(shape: tuple[int, ...]) -> int:
    return max(1, _BATCH_VALUES // math.prod(shape[1:]))


def parts(
    file: IO[bytes], shape: tuple[int, ...], fortran: bool, dtype: np.dtype[Any]
) -> Iterator[NDArray[Any]]:
    if fortran:
        yield np.frombuffer(file.read(), dtype).reshape(shape, order="F")
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    while content := file.read(batch_rows(shape) * row_bytes):
        yield np.frombuffer(content, dtype).reshape(-1, *shape[1:])
