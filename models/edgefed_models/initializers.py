"""A built-in model's starting weights, drawn in NumPy so that a new seed needs no TensorFlow."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgefed_common.layout import Floats
from edgefed_models.architecture import Blueprint

_Draw = NDArray[np.float64]


def _glorot_uniform(random: np.random.Generator, shape: tuple[int, ...]) -> _Draw:
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * (shape[-2] + shape[-1])))
    return random.uniform(-limit, limit, shape)


def _orthogonal(random: np.random.Generator, shape: tuple[int, ...]) -> _Draw:
    """For a recurrent kernel, which is never taller than it is wide."""
    q, r = np.linalg.qr(random.normal(size=shape[::-1]))
    return np.transpose(q * np.sign(np.diag(r)))


_INITIALIZERS: dict[str, Callable[[np.random.Generator, tuple[int, ...]], _Draw]] = {
    "GlorotUniform": _glorot_uniform,
    "Orthogonal": _orthogonal,
    "RandomUniform": lambda random, shape: random.uniform(-0.05, 0.05, shape),
    "RandomNormal": lambda random, shape: random.normal(size=shape),
}


def starting_weights(blueprint: Blueprint, seed: int) -> Floats:
    architecture = blueprint.architecture
    weights = np.frombuffer(blueprint.weights, np.float32).copy()
    random = np.random.default_rng(seed)
    tensors = architecture.layout.split(weights)
    for variable, tensor in zip(architecture.variables, tensors, strict=True):
        if variable.initializer:
            tensor[...] = _INITIALIZERS[variable.initializer](random, tensor.shape)
    return weights
