"""How many rows of a batch each layer works on at a time."""

import math
from typing import NamedTuple

from edgefed_models.architecture import Architecture, Node

TILE_VALUES = 16_384
"""With its patches and products, a tile of about this size needs half a megabyte of cache."""
THREADED_TILE_VALUES = 8 * TILE_VALUES
"""Threads meet after every operator, so they need more work in each."""
_ALL_ROWS_AT_ONCE = ("Embedding", "LSTM", "GRU", "SimpleRNN", "Bidirectional")


class Tiling(NamedTuple):
    values: int
    """The size of tile to aim for."""
    most_tiles: int

    def rows(self, architecture: Architecture, batch_size: int) -> list[int]:
        """For each node. A tile has a power of two of rows, or the whole batch."""
        shapes = (architecture.input_shape, *(node.shape for node in architecture.nodes))
        sizes, rows = [math.prod(shape) for shape in shapes], [batch_size]
        least = math.ceil(math.log2(max(batch_size / self.most_tiles, 1)))
        for node, size in zip(architecture.nodes, sizes[1:], strict=True):
            widest = max(size, *(sizes[index] for index in node.inputs))
            kernels, given = _kernel_values(architecture, node), rows[node.inputs[0]]
            # Each tile copies the kernel twice, and adds up a gradient of its size.
            own = 2 ** max(round(math.log2(max(self.values, kernels / 2) / widest)), least)
            # The loss looks into the last layers, to find the logits.
            if node.kind in _ALL_ROWS_AT_ONCE or size <= sizes[-1]:
                rows.append(batch_size)
            elif given < batch_size and (not kernels or own / 2 <= given <= own * 2):
                rows.append(given)
            else:
                rows.append(own if 2 * own < batch_size else batch_size)
        return rows[1:]


UNTILED = Tiling(TILE_VALUES, 1)


def _kernel_values(architecture: Architecture, node: Node) -> int:
    tensors = (architecture.layout.tensors[index] for index in node.weights)
    return sum(tensor.size for tensor in tensors if len(tensor.shape) > 1)
