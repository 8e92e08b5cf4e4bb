"""Seeded random models over every operator, with scales that keep their outputs varied."""

import math

import numpy as np

from edgefed_server.bundling.packing import kernel_of, layouts_of, packable, packed_file
from tests.firmware.model_builder import ModelBuilder


class RandomModel(ModelBuilder):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)

    def between(self, least, greatest):
        return int(self.random.integers(least, greatest + 1))

    def pick(self, *choices):
        return choices[self.between(0, len(choices) - 1)]

    def levels(self, shape):
        return self.random.integers(-127, 128, shape).astype(np.int8)

    def weights(self, shape):
        return self.levels(shape)

    def near(self, shape, scale):
        return self.add_tensor(shape, scale * self.random.uniform(0.5, 2), self.between(-60, 60))

    def like(self, x, shape):
        return self.add_tensor(shape, *self.quantization(x))

    def fused(self):
        return self.pick(0, 0, 0, 1, 2, 3)

    def image(self, x):
        shape = self.shape(x)
        return x if len(shape) == 4 else self.reshape(x, (1,) * (4 - len(shape)) + shape)

    def reshape(self, x, shape):
        return self.add_operator("RESHAPE", [x, self.add_integers(shape)], self.like(x, shape))

    def slide(self, length, dilates):
        """The filter's size, stride and dilation, and the output's length by padding."""
        size, stride = self.between(1, min(length, 4)), self.pick(1, 1, 2, 3)
        gap = self.pick(1, 1, 2, 3) if dilates else 1
        gap = gap if (size - 1) * gap < length else 1
        lengths = math.ceil(length / stride), math.ceil((length - (size - 1) * gap) / stride)
        return size, stride, gap, lengths

    def weighted(self, kind, x, kernel_shape, axis, shape, options_type, **options):
        units, scale = shape[-1], self.quantization(x)[0]
        depth = math.prod(kernel_shape) // units
        scales = self.random.uniform(0.5, 1.5, self.pick(1, units)) / (70 * math.sqrt(depth))
        scales = scales.astype(np.float32)
        kernel = self.add_tensor(kernel_shape, scales, values=self.weights(kernel_shape), axis=axis)
        values = self.random.integers(-3000, 3000, units).astype(np.int32)
        bias = self.add_tensor([units], scales * scale, values=values)
        inputs = [x, kernel, self.pick(bias, bias, -1) if kind == "FULLY_CONNECTED" else bias]
        options["fusedActivationFunction"] = self.fused()
        return self.add_operator(kind, inputs, self.near(shape, scale), options_type, **options)

    def window(self, x, kind):
        x = self.image(x)
        batch, height, width, channels = self.shape(x)
        rows, stride_y, gap_y, heights = self.slide(height, "CONV" in kind)
        columns, stride_x, gap_x, widths = self.slide(width, "CONV" in kind)
        padding = self.pick(0, 1)
        area = batch, heights[padding], widths[padding]
        options = {"padding": padding, "strideH": stride_y, "strideW": stride_x}
        if "POOL" in kind:
            options |= {"filterHeight": rows, "filterWidth": columns}
            options["fusedActivationFunction"] = self.fused()
            output = self.like(x, (*area, channels))
            return self.add_operator(kind, [x], output, "Pool2DOptions", **options)
        options |= {"dilationHFactor": gap_y, "dilationWFactor": gap_x}
        if kind == "CONV_2D":
            kernel = self.between(1, 11), rows, columns, channels
            return self.weighted(kind, x, kernel, 0, (*area, kernel[0]), "Conv2DOptions", **options)
        options["depthMultiplier"] = fan_out = self.pick(1, 1, 2, 3)
        kernel, shape = (1, rows, columns, channels * fan_out), (*area, channels * fan_out)
        return self.weighted(kind, x, kernel, 3, shape, "DepthwiseConv2DOptions", **options)

    def dense(self, x, kind):
        *outer, depth = self.shape(x)
        units = self.between(2, 13)
        shape, keep = self.pick(((*outer, units), True), ((math.prod(outer), units), False))
        return self.weighted(
            kind, x, (units, depth), 0, shape, "FullyConnectedOptions", keepNumDims=keep
        )

    def arithmetic(self, x, kind):
        shape, scale = self.shape(x), self.quantization(x)[0]
        if self.pick(True, False):
            other = self.curve(x, self.pick("QUANTIZE", "TANH", "LEAKY_RELU"))
        else:
            narrow = [self.pick(size, 1) for size in shape][self.between(0, len(shape) - 1) :]
            other = self.add_tensor(narrow, scale * 0.7, self.between(-20, 20), self.levels(narrow))
        other_scale = self.quantization(other)[0]
        output = self.near(
            shape, scale * other_scale * 70 if kind == "MUL" else scale + other_scale
        )
        inputs = self.pick([x, other], [other, x])
        options_type = kind.title() + "Options"
        return self.add_operator(
            kind, inputs, output, options_type, fusedActivationFunction=self.fused()
        )

    def curve(self, x, kind):
        shape, scale = self.shape(x), self.quantization(x)[0]
        fixed = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}
        fixed["RELU6"] = self.quantization(x)
        output = self.add_tensor(shape, *fixed[kind]) if kind in fixed else self.near(shape, scale)
        if kind == "LEAKY_RELU":
            alpha = self.random.uniform(0.01, 0.5)
            return self.add_operator(kind, [x], output, "LeakyReluOptions", alpha=alpha)
        if kind == "SOFTMAX":
            return self.add_operator(kind, [x], output, "SoftmaxOptions", beta=self.pick(1.0, 0.7))
        return self.add_operator(kind, [x], output)

    def concatenation(self, x, kind):
        shape = list(self.shape(x))
        axis = self.between(-len(shape), len(shape) - 1)
        others = [self.curve(x, "RELU6"), self.pad(x, "PAD", axis % len(shape))]
        inputs = [x, *others[: self.between(1, 2)]][:: self.pick(1, -1)]
        shape[axis] = sum(self.shape(each)[axis] for each in inputs)
        output = self.like(x, shape)
        return self.add_operator(kind, inputs, output, "ConcatenationOptions", axis=axis)

    def pad(self, x, kind, only_axis=None):
        margins = self.random.integers(0, 3, (len(self.shape(x)), 2))
        margins[[only_axis not in (None, axis) for axis in range(len(margins))]] = 0
        output = self.like(x, self.shape(x) + margins.sum(axis=1))
        return self.add_operator(kind, [x, self.add_integers(margins)], output)

    def slice(self, x, kind):
        shape = self.shape(x)
        starts = [self.between(0, size // 2) for size in shape]
        rests = np.subtract(shape, starts)
        sizes = [self.pick(-1, self.between(1, rest)) for rest in rests]
        output = self.like(x, np.where(np.equal(sizes, -1), rests, sizes))
        return self.add_operator(kind, [x, *map(self.add_integers, (starts, sizes))], output)

    def reduce(self, x, kind):
        shape = self.shape(x)
        first = self.between(0, len(shape) - 1)
        axes = range(first, min(first + self.between(1, 2), len(shape)))
        keep = len(axes) == len(shape) or self.pick(True, False)
        result = np.zeros(shape).sum(tuple(axes), keepdims=keep).shape
        scale = self.quantization(x)[0]
        output = self.near(result, scale / 2) if kind == "MEAN" else self.like(x, result)
        given = self.add_integers([axis - self.pick(0, len(shape)) for axis in axes])
        return self.add_operator(kind, [x, given], output, "ReducerOptions", keepDims=keep)

    def rearrange(self, x, kind):
        shape = self.shape(x)
        if kind == "TRANSPOSE":
            order = self.random.permutation(len(shape))
            output = self.like(x, [shape[axis] for axis in order])
            return self.add_operator(kind, [x, self.add_integers(order)], output)
        flat = math.prod(shape[:-1]), shape[-1]
        x = self.reshape(x, (1, *flat))
        if kind == "SQUEEZE":
            return self.add_operator(
                kind, [x], self.like(x, flat), "SqueezeOptions", squeezeDims=[0]
            )
        if kind == "EXPAND_DIMS":
            return self.add_operator(kind, [x, self.add_integers(1)], self.like(x, (1, 1, *flat)))
        return x


class CompressedModel(RandomModel):
    """Its kernels are pruned, clustered or both."""

    def weights(self, shape):
        values = self.levels(self.pick(1, 3, 3, 8, 15, 200))
        kept = self.random.random(shape) < self.pick(0.1, 0.25, 0.25, 0.5, 1)
        return self.random.choice(values, shape) * kept


def packed_in(graph, layout):
    """The packed model in which every kernel has this layout if it can, and those kernels."""
    packings = {
        tensor: packing
        for tensor in packable(graph)
        for packing in layouts_of(kernel_of(tensor))
        if packing[0] == layout
    }
    return packed_file(graph, packings), packings.keys()


_LAYERS = {
    RandomModel.window: "CONV_2D DEPTHWISE_CONV_2D MAX_POOL_2D AVERAGE_POOL_2D",
    RandomModel.dense: "FULLY_CONNECTED",
    RandomModel.arithmetic: "ADD SUB MUL",
    RandomModel.curve: "HARD_SWISH LEAKY_RELU LOGISTIC QUANTIZE RELU RELU6 SOFTMAX TANH",
    RandomModel.concatenation: "CONCATENATION",
    RandomModel.pad: "PAD",
    RandomModel.slice: "SLICE",
    RandomModel.reduce: "MEAN REDUCE_MAX",
    RandomModel.rearrange: "EXPAND_DIMS RESHAPE SQUEEZE TRANSPOSE",
}
LAYERS = {kind: layer for layer, kinds in _LAYERS.items() for kind in kinds.split()}


def random_model(seed, kinds=None, rows=8, builder=RandomModel):
    """A model of these operators, or of a few drawn at random, and rows of input for it."""
    model = builder(seed)
    shape = model.pick(1, 1, 1, 2), model.between(1, 9), model.between(1, 9), model.between(2, 6)
    x = source = model.near(shape, 10 ** model.random.uniform(-2, -0.7))
    for kind in kinds or [model.pick(*LAYERS) for _ in range(model.between(2, 6))]:
        if model.shape(x)[-1] < 200 and math.prod(model.shape(x)) < 5000:
            x = LAYERS[kind](model, x, kind)
    inputs = model.random.integers(-128, 128, (rows, math.prod(shape))).astype(np.int8)
    inputs[:2] = [[-128], [127]]
    return model.finish(source, x), inputs
