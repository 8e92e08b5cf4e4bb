"""Convolutions whose kernels are a plan's inputs, as matrix products and shifted copies.

A convolution has several such forms, and which is fastest depends on its shape. Each is written
out with its gradients, and priced. The result may come from one form, and the gradients from
another.
"""

import functools
import itertools
import math
from typing import NamedTuple

from edgefed_models.graph.cost import keeping_ns, nanoseconds
from edgefed_models.graph.gradients import gradients
from edgefed_models.graph.symbol import (
    Shape,
    Symbol,
    ancestors,
    apply,
    concatenate,
    matmul,
    placeholder,
    ruled,
)
from edgefed_models.layers import shifts
from edgefed_models.layers.stencil import Stencil

_MOST_WIDENING = 3
"""A form may do this many times the arithmetic that the convolution needs."""
_MOST_KEPT = 2.5
"""Patches may be kept for the gradients if they are at most this many times the layer's size."""


class Use(NamedTuple):
    """Which gradients a convolution will be asked for, and into how many tiles its batch is cut."""

    x: bool
    kernel: bool
    tiles: int


class Form(NamedTuple):
    group: int
    """This many neighbouring places are computed at once, with shifted copies of the kernel as
    further filters. That is more arithmetic, but a few filters cannot fill a vector register."""
    summed: tuple[int, ...]
    """Along these axes the products are shifted and added up, and along the others the input is
    shifted. With one axis of each kind, a window of 3 by 3 copies 3 + 3 values, and not 9."""
    patches: str = "remade"
    """Where the kernel's gradient gets its patches: "remade", "kept" or "transposed"."""


def convolved(x: Symbol, window: Stencil, kernel: Symbol, use: Use) -> Symbol:
    forward, backward = _cheapest(x.shape, window, kernel.shape, use)
    y = _in_form(x, window, _matrix(kernel, window, forward), forward)
    if backward == forward:
        return y
    sources = [x, _matrix(kernel, window, backward)]

    def rule(g: Symbol) -> list[Symbol]:
        own = [apply("apart", [source], source.shape) for source in sources]
        return gradients([(_in_form(own[0], window, own[1], backward), g)], own)

    return ruled(y, sources, rule)


def _matrix(kernel: Symbol, window: Stencil, form: Form) -> Symbol:
    """The kernel as the matrix that multiplies the form's patches."""
    rank, stride, last = len(window.size), window.strides[-1], form.group - 1
    moved = [kernel.pad(rank - 1, at * stride, (last - at) * stride) for at in range(form.group)]
    kernel, summed = concatenate(moved, -1), [axis - 1 for axis in form.summed]
    others = [axis for axis in range(rank + 1) if axis not in summed]
    kernel = kernel.transpose(*others, *summed, rank + 1)
    return kernel.reshape(math.prod(kernel.shape[: len(others)]), -1)


def _in_form(x: Symbol, window: Stencil, matrix: Symbol, form: Form) -> Symbol:
    places = [window.places(x.shape[axis], axis) for axis in reversed(window.axes)]
    gathering = window.grouped(x.shape, form.group).without(x.shape, form.summed)
    patches = gathering.patches(x)
    rows = patches.reshape(-1, patches.shape[-1])
    y = matmul(apply("kept", [rows], rows.shape) if form.patches == "kept" else rows, matrix)
    if form.patches == "transposed":
        columns = gathering.transposed_patches(x)
        y = ruled(y, [rows, matrix], lambda g: [matmul(g, matrix, True), matmul(columns, g)])
    y = y.reshape(*patches.shape[:-1], -1)
    for axis in form.summed:
        y = shifts.summed(y, axis, window.shifts(x.shape[axis], axis), places[axis - 1])
    return y.reshape(x.shape[0], *places, -1)


def forms(shape: Shape, window: Stencil, filters: int) -> list[Form]:
    rank, size = len(window.size), window.size[-1]
    most = 1 + (_MOST_WIDENING - 1) * size // window.strides[-1] if window.dilation[-1] == 1 else 1
    found = []
    for group in (n for n in range(1, most + 1) if window.places(shape[rank], rank) % n == 0):
        widest = (*shape[:-1], group * filters * size)
        axes = [
            axis
            for axis in range(1, rank + (group == 1))
            if window.size[axis - 1] > 1 and window.strides[axis - 1] == 1
            if shifts.can_sum(widest, axis, window.shifts(shape[axis], axis))
        ]
        ways = ["remade", "kept", *["transposed"] * (group == 1 and set(window.strides) == {1})]
        for count in range(len(axes) + 1):
            choices = itertools.product(itertools.combinations(axes, count), ways)
            found += [Form(group, *choice) for choice in choices]
    return found


@functools.lru_cache(maxsize=256)
def _cheapest(shape: Shape, window: Stencil, kernel_shape: Shape, use: Use) -> tuple[Form, Form]:
    """The form for the result, and the one for the gradients."""
    x, kernel = placeholder("x", *shape), placeholder("kernel", *kernel_shape)
    forward, backward, both = {}, {}, {}
    for form in forms(shape, window, kernel_shape[-1]):
        made = _matrix(kernel, window, form)
        making = nanoseconds(ancestors([made])) / use.tiles
        matrix = placeholder("matrix", *made.shape)
        y = _in_form(x, window, matrix, form)
        found = gradients([(y, placeholder("g", *y.shape))], [x, matrix])
        asked = [g for g, wanted in zip(found, use, strict=False) if wanted]
        if form.patches == "remade":
            forward[form] = nanoseconds(ancestors([y])) + making
        if form.patches != "kept":
            backward[form] = nanoseconds(ancestors(asked)) + making * (1 + 2 * use.kernel)
            continue
        (kept,) = (tensor for tensor in ancestors([y]) if tensor.op == "kept")
        if use.kernel and (use.tiles == 1 or kept.size <= _MOST_KEPT * max(x.size, y.size)):
            keeping = keeping_ns(kept.size) * (use.tiles > 1)
            both[form, form] = nanoseconds(ancestors([y, *asked])) + 3 * making + keeping
    pair = min(forward, key=forward.__getitem__), min(backward, key=backward.__getitem__)
    both[pair] = forward[pair[0]] + backward[pair[1]]
    return min(both, key=both.__getitem__) if use.x or use.kernel else (pair[0], pair[0])
