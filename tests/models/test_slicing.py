"""Random keys, against NumPy's indexing."""

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

from edgefed_common.layout import Layout
from edgefed_common.litert.runtime import PlanGraph
from edgefed_models import layers
from edgefed_models.architecture import Architecture, Node
from edgefed_models.graph.symbol import placeholder
from edgefed_models.graph.writer import write

SHAPES = st.lists(st.sampled_from([1, 2, 5, 23]), min_size=1, max_size=3).map(tuple)


def entry_of(index):
    if isinstance(index, slice):
        return [index.start, index.stop, index.step]
    return "..." if index is Ellipsis else index


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(SHAPES, st.data())
def test_a_slice_takes_what_numpy_does(shape, data):
    key = (slice(None), *np.index_exp[data.draw(basic_indices(shape, allow_newaxis=True))])
    x = np.arange(2 * np.prod(shape), dtype=np.float32).reshape(2, *shape)
    expected = x[key]
    assume(expected.size)
    config = {"key": list(map(entry_of, key))}
    node = Node("keras.ops GetItem", "slice", config, (0,), (), expected.shape[1:])
    y = layers.output(Architecture(shape, (node,), Layout(()), ()), placeholder("x", *x.shape), [])
    graph = PlanGraph(write({"y": y.reshape(-1) + 1.0}), 1)
    graph.put({"x": x})
    graph.run()
    np.testing.assert_array_equal(graph.view("y"), expected.ravel() + 1)
