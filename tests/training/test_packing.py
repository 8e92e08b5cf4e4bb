import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.layout import Layout, TensorSpec
from edgefed_common.packing import (
    pack_update,
    pack_weights,
    training_mask,
    unpack_update,
    unpack_weights,
)
from edgefed_common.tensors import Tensor

LAYOUT = Layout(
    (
        TensorSpec("conv/kernel", (3, 1, 7), True, True),
        TensorSpec("conv/bias", (7,), True, False),
        TensorSpec("dense/kernel", (101, 9), True, True),
        TensorSpec("dense/bias", (9,), True, False),
    )
)
seeded = settings(derandomize=True, max_examples=60, deadline=None)
seeds = st.integers(0, 2**32 - 1)


def compressed_weights(seed, sparsity, clusters):
    random = np.random.default_rng(seed)
    weights = random.normal(size=LAYOUT.size).astype(np.float32)
    weights[LAYOUT.size - 1] = 0  # A bias that is zero is not pruned.
    for span in LAYOUT.kernels():
        size = span.stop - span.start
        if clusters:
            weights[span] = random.choice(random.normal(size=clusters), size)
        weights[span] *= random.random(size) >= sparsity
    return weights


@seeded
@given(seeds, st.sampled_from([0, 0.5, 0.99, 1]), st.sampled_from([0, 1, 2, 3, 4, 5, 200, 255]))
def test_packed_weights_arrive_exactly(seed, sparsity, clusters):
    weights = compressed_weights(seed, sparsity, clusters)
    packed = pack_weights(weights, LAYOUT, pruned=sparsity > 0, clustered=clusters > 0)
    np.testing.assert_array_equal(unpack_weights(packed, LAYOUT), weights)


def test_a_pruned_and_clustered_weight_takes_one_bit_and_two_more_if_it_is_kept():
    weights = compressed_weights(0, sparsity=0.75, clusters=3)
    packed = pack_weights(weights, LAYOUT, pruned=True, clustered=True)
    kept = np.count_nonzero(weights[LAYOUT.in_kernels()])
    by_hand = 946 / 8 + kept * 2 / 8 + 16 * 4 + 2 * 3 * 4
    assert sum(len(tensor.data) for tensor in packed.values()) == pytest.approx(by_hand, abs=2)


@seeded
@given(
    seeds, st.sampled_from([("float32", 0), ("float16", 2**-11), ("int8", 1 / 254)]), st.booleans()
)
def test_an_update_arrives_within_its_encodings_rounding(seed, precision, masked):
    encoding, rounding = precision
    mask = training_mask(compressed_weights(seed, 0.5, 0), LAYOUT) if masked else None
    update = np.random.default_rng(seed).normal(size=LAYOUT.size).astype(np.float32)
    arrived = unpack_update(pack_update(update, encoding, mask), encoding, mask, LAYOUT.size)
    expected = update if mask is None else update * mask
    assert arrived.dtype == np.float32
    assert np.abs(arrived - expected).max() <= rounding * np.abs(update).max() * 1.001


@pytest.mark.parametrize("encoding", ["float32", "float16", "int8"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_diverged_update_does_not_arrive_looking_finite(encoding, bad):
    update = np.array([1, bad, 2], np.float32)
    assert not np.isfinite(
        unpack_update(pack_update(update, encoding, None), encoding, None, 3)
    ).all()


def test_a_tensor_whose_bytes_do_not_fill_its_shape_cannot_be_decoded():
    with pytest.raises(msgspec.ValidationError, match="4 bytes"):
        msgspec.msgpack.decode(msgspec.msgpack.encode(["float32", [32], b"1234"]), type=Tensor)
