"""The stages around the network: a window, a target and a detector, with the RAM that they take.

docs/bundle.md gives their sections' bytes. The RAM follows core/model.c, to the byte.
"""

import math
import struct
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from edgefed_common.bundle import Section
from edgefed_common.errors import EdgefedError
from edgefed_common.front_end import mel, summary
from edgefed_common.front_end.spec import MAX_SMOOTH, FrontEnd
from edgefed_common.layout import Floats
from edgefed_common.litert import classify
from edgefed_common.schema import Schema
from edgefed_common.tasks.anomaly import Anomaly
from edgefed_common.tasks.baseline import input_keys, input_origin, inputs_of, kept_rows
from edgefed_server.bundling import limits
from edgefed_server.bundling.limits import NoBundleError, require

_FEATURES = ("raw", "summary", "mel")
_ALIGNMENT = 16
_LARGEST_OFFSET = 1e15
# The sizes of the records in core/watch.h and core/learner.c.
_WATCHED_BYTES = 24
_SUMS_BYTES = 96


def has_series(schema: Schema) -> bool:
    """Whether an answer depends on earlier samples."""
    return bool(schema.front_end or schema.detector)


def check_stages(schema: Schema) -> None:
    """Refuse what can be refused without the model."""
    inputs = math.prod(schema.input_shape)
    if schema.detector:
        shorter = ", or a shorter --window" if schema.front_end else ""
        require(
            inputs <= limits.MAX_DETECTOR_INPUTS,
            f"the anomaly model has {inputs:,} inputs, and the firmware's limit is "
            f"{limits.MAX_DETECTOR_INPUTS}; use --drop{shorter}",
        )
    if front_end := schema.front_end:
        size_bytes = stages_bytes(schema)
        require(
            size_bytes <= limits.MAX_ARENA_BYTES,
            f"a window of {front_end.window:,} x {len(schema.sources)} samples needs an arena of "
            f"{size_bytes:,} bytes, and the firmware has {limits.MAX_ARENA_BYTES:,}; use a shorter "
            "--window, or fewer channels",
        )


def stages_bytes(schema: Schema) -> int:
    """All of the arena that is not the engine's."""
    features, channels, front_end = len(schema.features), len(schema.sources), schema.front_end
    parts = [-(-features // 8), 4 * channels * has_series(schema)]
    if front_end:
        parts += [4 * features, 4 * front_end.window * channels]
        if front_end.features != "raw":
            size = _fft_size(front_end)
            parts += [4 * (size or front_end.window), size + 4]
        if front_end.smooth > 1 and not schema.detector:
            parts.append(front_end.smooth * (len(schema.classes) or 1))
    if schema.detector:
        (inputs,) = schema.input_shape
        learner = [limits.MAX_BASELINE_BYTES, _SUMS_BYTES * inputs, 4 * kept_rows(inputs)]
        learner.append(4 * schema.detector.span * inputs)
        parts += [max(_taken(learner), 4 * MAX_SMOOTH * inputs), _WATCHED_BYTES * inputs]
        parts.append(4 * (5 * inputs + features))
    return _taken(parts)


def _taken(parts: list[int]) -> int:
    return sum(part + -part % _ALIGNMENT for part in parts)


def matrix_of(schema: Schema, model: bytes) -> Floats:
    """An anomaly model is this and no more."""
    try:
        matrix = Anomaly(schema).matrix(partial(classify, model))
    except EdgefedError as error:
        raise NoBundleError(str(error)) from None
    sound = matrix.shape == schema.input_shape * 2 and np.isfinite(matrix).all()
    require(sound, "the anomaly model is not a square matrix of finite numbers")
    return matrix


def stage_sections(schema: Schema, matrix: Floats | None = None) -> dict[int, bytes]:
    sections: dict[int, bytes] = {}
    if schema.front_end:
        sections[Section.WINDOW] = _window(schema, schema.front_end)
    if target := schema.target:
        require_single(repr(target.name), target.mean, target.scale)
        sections[Section.TARGET] = (
            _floats([target.mean, target.scale]) + f"{target.name}\0".encode()
        )
    if matrix is not None:
        sections[Section.DETECTOR] = _detector(schema) + _floats(matrix.T)
    return sections


def require_single(what: str, mean: float, *scales: float) -> None:
    least, most = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
    require(
        abs(mean) <= most and all(least <= scale <= most for scale in scales),
        f"the scaling of {what} is beyond a device's 32-bit floats; change its unit",
    )


def _fft_size(front_end: FrontEnd) -> int:
    if front_end.features == "mel":
        return mel.frame_size(front_end.sample_rate)
    has_bands = front_end.features == "summary" and summary.band_edges(front_end.window)
    return summary.fft_size(front_end.window) if has_bands else 0


def _window(schema: Schema, front_end: FrontEnd) -> bytes:
    size, rate = _fft_size(front_end), front_end.sample_rate
    bands, edges, vectors = 0, np.zeros(0), np.zeros((2, 0, 3))
    if front_end.features == "mel":
        bands, edges = mel.BANDS, mel.corners(rate) * size / rate
    elif size:
        edges = np.array(summary.band_edges(front_end.window))
        bands = len(edges) - 1
        vectors = summary.vector_scaling(front_end.window, *np.array(schema.input_scaling))
    for channel in np.flatnonzero(np.abs(vectors[1]) > _LARGEST_OFFSET):
        require_single(repr(schema.features[schema.sources[channel]]), math.inf)
    for mean, scale in zip(front_end.mean, front_end.scale, strict=True):
        require_single("a window's features", mean, scale)
    counts = (front_end.window, front_end.stride, front_end.smooth)
    head = (*counts, _FEATURES.index(front_end.features), rate, size, bands, vectors.shape[1])
    figures = [*edges, *vectors.ravel(), *front_end.mean, *front_end.scale]
    return struct.pack("<4If3I", *head) + _floats(figures)


def _detector(schema: Schema) -> bytes:
    detector, (inputs,) = schema.detector, schema.input_shape
    assert detector
    head = detector.span, kept_rows(inputs), detector.own_drift, detector.false_alarms
    records = [struct.pack("<3If", *head)]
    with np.errstate(over="ignore"):
        scalings = np.concatenate([input_origin(schema), detector.floors]).T.tolist()
    each = zip(inputs_of(schema), input_keys(schema), scalings, detector.drifting, strict=True)
    for (name, sources), key, scaling, drifting in each:
        require_single(repr(name), *scaling)
        three = (*sources, 0, 0)[:3]
        records.append(struct.pack("<I4f5I", key, *scaling, drifting, len(sources), *three))
    return b"".join(records)


def _floats(values: ArrayLike) -> bytes:
    return np.asarray(values, "<f4").tobytes()
