"""The NumPy projection, against tensorflow-model-optimization and scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from edgefed_common.layout import Layout, TensorSpec
from edgefed_common.settings import Settings
from edgefed_server.compression import Compression, assign, cluster, k_means, prune


def kernel_of(seed, size=960):
    return np.random.default_rng(seed).normal(size=size).astype(np.float32)


def wrapped(wrap, kernel):
    """A built tf-keras layer with this kernel, inside one of the library's wrappers."""
    import tf_keras

    dense = tf_keras.layers.Dense(8, use_bias=False)
    dense.build((None, len(kernel) // 8))
    dense.set_weights([kernel.reshape(-1, 8)])
    layer = wrap(dense)
    layer.build((None, len(kernel) // 8))
    return layer


def schedule(**values):
    compression = Compression(Settings(**values), Layout(()))
    return [compression.sparsity(number) for number in range(values["rounds"] + 1)]


@pytest.mark.slow
@pytest.mark.xdist_group("tensorflow")
@pytest.mark.parametrize(
    ("rounds", "prune_end", "end_step"), [(1, 1.0, 1), (9, 0.5, 5), (100, 0.07, 7), (400, 0.9, 360)]
)
def test_gradual_pruning_follows_the_librarys_schedule_to_the_bit(rounds, prune_end, end_step):
    from tensorflow_model_optimization.sparsity import keras as library

    theirs = library.PolynomialDecay(0.0, 0.5, begin_step=0, end_step=end_step, frequency=1)
    expected = [float(theirs(step)[1]) for step in range(rounds + 1)]
    assert schedule(prune=0.5, rounds=rounds, prune_end=prune_end) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"prune": 0.3, "prune_schedule": "constant", "rounds": 3}, [0.3] * 4),
        ({"prune": 0.75, "rounds": 3, "prune_end": 0.5}, [0, 0.75 * 7 / 8, 0.75, 0.75]),
        ({"rounds": 3}, [0] * 4),
    ],
)
def test_the_pruning_schedule_ends_on_its_target(values, expected):
    assert schedule(**values) == expected


@pytest.mark.slow
@pytest.mark.xdist_group("tensorflow")
@pytest.mark.parametrize("sparsity", [0.25, 0.75, 0.9])
def test_pruning_zeroes_the_weights_that_the_library_does(sparsity):
    from tensorflow_model_optimization.sparsity import keras as library

    kernel = kernel_of(0)
    schedule = library.ConstantSparsity(sparsity, begin_step=0, frequency=1)
    layer = wrapped(lambda dense: library.prune_low_magnitude(dense, schedule), kernel)
    layer.pruning_step.assign(0)
    layer.pruning_obj.conditional_mask_update()
    layer.pruning_obj.weight_mask_op()
    np.testing.assert_array_equal(prune(kernel, sparsity), layer.layer.kernel.numpy().ravel())


@pytest.mark.slow
@pytest.mark.xdist_group("tensorflow")
@pytest.mark.parametrize("clusters", [3, 16])
def test_clustering_assigns_as_the_library_does_and_fits_at_least_as_well(clusters):
    from tensorflow_model_optimization.clustering import keras as library

    kernel = kernel_of(1)
    start = library.CentroidInitialization.KMEANS_PLUS_PLUS
    layer = wrapped(lambda dense: library.cluster_weights(dense, clusters, start), kernel)
    layer.update_clustered_weights_associations()
    theirs = np.array(layer.layer.kernel).ravel()
    np.testing.assert_array_equal(assign(kernel, np.unique(theirs)), theirs)
    ours = cluster(kernel, clusters, kernel)
    assert np.square(ours - kernel).sum() <= np.square(theirs - kernel).sum()


@pytest.mark.parametrize("seed", range(3))
def test_k_means_ends_where_scikit_learn_does(seed):
    kernel, start = kernel_of(seed), np.array([-1, 0.1, 0.5], np.float32)
    fitted = KMeans(3, init=start[:, None], n_init=1, tol=0).fit(kernel[:, None].astype(float))
    np.testing.assert_allclose(k_means(kernel, start), fitted.cluster_centers_.ravel(), atol=1e-6)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 2**32 - 1), st.integers(2, 300), st.floats(0.05, 0.5), st.integers(1, 9))
def test_pruning_and_clustering_compose_and_leave_biases_alone(seed, size, sparsity, clusters):
    layout = Layout(
        (TensorSpec("kernel", (size,), True, True), TensorSpec("bias", (4,), True, False))
    )
    compression = Compression(Settings(rounds=2, prune=sparsity, clusters=clusters), layout)
    start = kernel_of(seed, size + 4)
    weights, first = compression.project(start, start, 1)
    noisy = weights + 10 * kernel_of(seed + 1, size + 4)
    _, second = compression.project(noisy, first, 2)
    kernel = second[:size]
    assert np.mean(kernel == 0) >= sparsity - 1e-6
    assert not kernel[first[:size] == 0].any()
    assert 1 <= len(np.unique(kernel[kernel != 0])) <= clusters
    np.testing.assert_array_equal(second[size:], noisy[size:])
