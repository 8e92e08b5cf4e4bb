"""Weights and updates as they travel.

Weights are packed without loss: a pruned model as a bitmap and its non-zero values, a clustered
one as a bitmap, a codebook for each kernel and a code of a few bits for each non-zero value.
An update leaves out the pruned positions, and may be rounded to float16 or int8.
"""

import numpy as np

from edgefed_common.layout import Floats, Layout, Mask
from edgefed_common.messages import Encoding
from edgefed_common.tensors import Tensor, Tensors, to_tensors

_INT8_BLOCK = 128
"""An int8 update has a scale for each block of this many values."""


def training_mask(weights: Floats, layout: Layout) -> Mask:
    """False at the zeros of the kernels."""
    mask: Mask = (weights != 0) | ~layout.in_kernels()
    return mask


def pack_weights(weights: Floats, layout: Layout, *, pruned: bool, clustered: bool) -> Tensors:
    if not (pruned or clustered):
        return {"values": Tensor.of(weights)}
    kept = training_mask(weights, layout)
    arrays = {} if kept.all() else {"kept": np.packbits(kept)}
    if not clustered:
        return to_tensors({**arrays, "values": weights[kept]})
    kernels = [
        np.unique(weights[span][kept[span]], return_inverse=True) for span in layout.kernels()
    ]
    codebooks = np.zeros((len(kernels), max(len(book) for book, _ in kernels)), np.float32)
    for row, (book, _) in zip(codebooks, kernels, strict=True):
        row[: len(book)] = book
    codes = np.concatenate([codes for _, codes in kernels]).astype(np.uint8)
    bits = np.unpackbits(codes[:, None], axis=1, count=_code_bits(codebooks), bitorder="little")
    others = weights[~layout.in_kernels()]
    return to_tensors(
        {**arrays, "codebooks": codebooks, "codes": np.packbits(bits), "values": others}
    )


def unpack_weights(packed: Tensors, layout: Layout) -> Floats:
    weights = np.zeros(layout.size, np.float32)
    kept = np.ones(layout.size, np.bool_)
    if "kept" in packed:
        kept = np.unpackbits(packed["kept"].array(), count=layout.size).astype(np.bool_)
    if "codes" not in packed:
        weights[kept] = packed["values"].array()
        return weights
    in_kernels, codebooks = layout.in_kernels(), packed["codebooks"].array()
    counts = [int(kept[span].sum()) for span in layout.kernels()]
    width = _code_bits(codebooks)
    bits = np.unpackbits(packed["codes"].array(), count=sum(counts) * width).reshape(-1, width)
    codes = np.packbits(bits, axis=1, bitorder="little")[:, 0]
    weights[kept & in_kernels] = codebooks[np.repeat(np.arange(len(counts)), counts), codes]
    weights[~in_kernels] = packed["values"].array()
    return weights


def _code_bits(codebooks: Floats) -> int:
    return max(1, int(codebooks.shape[1] - 1).bit_length())


def clip_update(update: Floats, clip_norm: float) -> tuple[Floats, bool]:
    """The update with a norm of at most `clip_norm`, and whether it was short enough already."""
    norm = float(np.linalg.norm(update.astype(np.float64)))
    if norm <= clip_norm:
        return update, True
    # Rounding to float32 must not carry the norm back over the bound.
    return update * np.float32(clip_norm / norm * (1 - 1e-6)), False


def pack_update(update: Floats, encoding: Encoding, mask: Mask | None) -> Tensors:
    values = update if mask is None else update[mask]
    # A diverged update must arrive as one, so that the server can name the cause.
    with np.errstate(all="ignore"):
        if encoding != "int8":
            return {"update": Tensor.of(values.astype(encoding))}
        blocks = np.pad(values, (0, -len(values) % _INT8_BLOCK)).reshape(-1, _INT8_BLOCK)
        scales = np.abs(blocks).max(axis=1) / np.float32(127)
        steps = np.rint(blocks / np.where(scales > 0, scales, 1)[:, None]).clip(-127, 127)
        rounded = steps.ravel()[: len(values)].astype(np.int8)
    return to_tensors({"update": rounded, "scales": scales})


def unpack_update(packed: Tensors, encoding: Encoding, mask: Mask | None, size: int) -> Floats:
    """Raises ValueError unless the arrays have exactly the names, types and shapes asked for."""
    count = size if mask is None else int(mask.sum())
    expected = {"update": (encoding, (count,))}
    if encoding == "int8":
        expected["scales"] = ("float32", (-(-count // _INT8_BLOCK),))
    found = {name: (tensor.dtype, tensor.shape) for name, tensor in packed.items()}
    if found != expected:
        raise ValueError(f"expected the arrays {expected}, not {found}")
    values: Floats = packed["update"].array().astype(np.float32)
    if encoding == "int8":
        with np.errstate(all="ignore"):
            values *= np.repeat(packed["scales"].array(), _INT8_BLOCK)[:count]
    if mask is None:
        return values
    update = np.zeros(size, np.float32)
    update[mask] = values
    return update
