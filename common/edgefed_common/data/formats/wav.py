"""The samples of a WAV file, as one channel on the scale of 16-bit PCM.

The standard library's reader takes neither floats nor, before Python 3.12, the extensible header
that most programs write for 24 bits.
"""

import struct
from collections.abc import Iterator
from io import BufferedReader
from typing import NamedTuple

import numpy as np

from edgefed_common.data.formats.files import BLOCK_BYTES, DataFile
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_FORMAT = struct.Struct("<HHIIHH")
_CHUNK = struct.Struct("<4sI")
_FULL_SCALE = 32768
_UNKNOWN_SIZES = (0, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)
"""A recorder writes these until it has finished."""


class Sound(NamedTuple):
    sample_rate: int
    channels: int
    sample_bytes: int
    floating: bool
    frames: int
    cut_short: bool
    """Whether it has fewer frames than its header says."""


def is_wav(file: DataFile) -> bool:
    return file.head[:4] == b"RIFF" and file.head[8:12] == b"WAVE"


def sound_of(file: DataFile) -> Sound:
    with file.open() as content:
        return _header(content, file)


def samples_of(file: DataFile) -> Iterator[Floats]:
    """Several channels give their mean."""
    with file.open() as content:
        sound = _header(content, file)
        frame_bytes = sound.channels * sound.sample_bytes
        size = max(1, BLOCK_BYTES // frame_bytes)
        for start in range(0, sound.frames, size):
            block = content.read(min(size, sound.frames - start) * frame_bytes)
            with np.errstate(over="ignore", invalid="ignore"):
                samples = _decoded(block, sound).reshape(-1, sound.channels).mean(axis=1)
            yield np.where(np.isfinite(samples), samples, np.float32(np.nan))


def _decoded(block: bytes, sound: Sound) -> Floats:
    width = sound.sample_bytes
    if sound.floating:
        return np.asarray(np.frombuffer(block, f"<f{width}") * _FULL_SCALE, np.float32)
    if width == 1:  # The only width that is unsigned
        return (np.frombuffer(block, np.uint8).astype(np.float32) - 128) * 256
    wide = np.zeros((len(block) // width, 4), np.uint8)
    wide[:, 4 - width :] = np.frombuffer(block, np.uint8).reshape(-1, width)
    return np.asarray(wide.view("<i4") / 65536, np.float32)


def _header(content: BufferedReader, file: DataFile) -> Sound:
    """Reads up to the first sample."""
    name, form = file.path.name, b""
    left_bytes = file.size_bytes - len(content.read(12))
    while len(head := content.read(_CHUNK.size)) == _CHUNK.size:
        kind, size = _CHUNK.unpack(head)
        left_bytes -= _CHUNK.size
        if kind == b"data" and len(form) >= _FORMAT.size:
            return _sound(name, form, left_bytes if size in _UNKNOWN_SIZES else size, left_bytes)
        chunk = content.read(min(size + size % 2, left_bytes))
        left_bytes -= len(chunk)
        form = chunk if kind == b"fmt " else form
    raise InputError(f"{name} is a damaged WAV file: it lacks its format or its samples")


def _sound(name: str, form: bytes, size: int, left_bytes: int) -> Sound:
    tag, channels, rate, _, frame_bytes, bits = _FORMAT.unpack_from(form)
    if tag == _EXTENSIBLE:
        tag = int.from_bytes(form[24:26], "little")
    width = -(-bits // 8)
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(tag, ()):
        raise InputError(f"{name} is a compressed WAV file; save it as 16-bit PCM")
    if not (rate and channels) or frame_bytes != channels * width:
        raise InputError(f"{name} is a damaged WAV file: its format contradicts itself")
    frames = min(size, left_bytes) // frame_bytes
    return Sound(rate, channels, width, tag == _FLOAT, frames, size > left_bytes)
