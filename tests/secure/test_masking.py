from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.secure import fixed_point, masking, shamir
from edgefed_common.secure.fixed_point import Field, Histogram
from edgefed_common.secure.masking import Circle, Contributor, SumError

quick = settings(derandomize=True, max_examples=40, deadline=None)


def as_vector(numbers):
    return np.array(numbers, "<u4").tobytes()


def up_to_masks(vectors, lost=({}, {})):
    """The devices, who wrote letters, and the masked vectors. `lost` drop out before each step."""
    devices = [Contributor(b"purpose", as_vector(vector)) for vector in vectors]
    keys = [device.keys for device in devices]
    letters = {n: device.share(keys) for n, device in enumerate(devices) if n not in lost[0]}
    masked = {
        n: devices[n].mask({sender: own[n] for sender, own in letters.items()})
        for n in letters
        if n not in lost[1]
    }
    return devices, [*letters], masked


def finish(devices, sharers, masked, lost=()):
    revealed = {n: devices[n].reveal([*masked]) for n in masked if n not in lost}
    circle = Circle(b"purpose", [device.keys for device in devices])
    return np.frombuffer(masking.unmask(circle, sharers, masked, revealed), "<u4").tolist()


@quick
@given(st.integers(3, 12), st.integers(0, 2**32 - 1))
def test_the_result_is_the_exact_sum_of_those_whose_vectors_arrived(count, seed):
    random = np.random.default_rng(seed)
    vectors = random.integers(2**32 // count, size=(count, 9))
    leaving = random.permutation(count)[: random.integers(count - masking.threshold(count) + 1)]
    steps = random.integers(3, size=len(leaving))
    lost = [set(leaving[steps == step].tolist()) for step in range(3)]
    counted = sorted(set(range(count)) - lost[0] - lost[1])
    assert finish(*up_to_masks(vectors, lost), lost[2]) == vectors[counted].sum(axis=0).tolist()


def test_a_masked_vector_looks_random_and_is_new_each_time():
    first, second = (up_to_masks([[0] * 4096] * 3)[2][0] for _ in range(2))
    bits = np.unpackbits(np.frombuffer(first, np.uint8))
    assert bits.mean() == pytest.approx(0.5, abs=0.02)
    assert np.mean(bits == np.unpackbits(np.frombuffer(second, np.uint8))) < 0.52


@pytest.mark.parametrize("counted", [[0, 1], [0, 1, 1], [0, 1, 2], [1, 2, 3, 4], [0, 1, 2, 7]])
def test_a_device_unmasks_only_a_majority_of_three_or_more_with_itself_in_it(counted):
    devices, _, _ = up_to_masks([[1]] * 6)
    with pytest.raises(SumError):
        devices[0].reveal(counted)


def test_two_devices_are_never_summed():
    with pytest.raises(SumError):
        up_to_masks([[1]] * 2)
    with pytest.raises(SumError):
        up_to_masks([[1]] * 3, ({2}, {}))


def test_a_device_never_gives_both_shares_of_a_peer():
    devices, _, _ = up_to_masks([[1]] * 5)
    devices[0].reveal([0, 1, 2, 3, 4])
    with pytest.raises(SumError):
        devices[0].reveal([0, 1, 2, 3])


def test_a_letter_for_another_device_or_another_request_is_refused():
    for purpose, reader in ((b"purpose", 2), (b"another plan", 0)):
        devices = [Contributor(own, as_vector([1])) for own in (purpose, b"purpose", b"purpose")]
        letters = [device.share([own.keys for own in devices]) for device in devices]
        with pytest.raises(SumError):
            devices[0].mask({n: own[reader] for n, own in enumerate(letters)})


@quick
@given(st.integers(0, 8 * (masking.CHECK_BYTES + 20) - 1))
def test_a_flipped_bit_in_a_masked_vector_is_noticed(bit):
    devices, sharers, masked = up_to_masks([[5] * 5] * 3)
    masked[1] = (int.from_bytes(masked[1]) ^ 1 << bit).to_bytes(len(masked[1]))
    with pytest.raises(SumError):
        finish(devices, sharers, masked)


def test_a_wrong_share_is_noticed():
    devices, sharers, masked = up_to_masks([[5] * 5] * 4, ({}, {3}))
    revealed = {n: devices[n].reveal([*masked]) for n in masked}
    circle = Circle(b"purpose", [device.keys for device in devices])
    for place in (0, 3):  # A seed's share, and a key's.
        wrong = {**revealed, 1: [*revealed[1][:place], bytes(33), *revealed[1][place + 1 :]]}
        with pytest.raises(SumError):
            masking.unmask(circle, sharers, masked, wrong)


def test_shares_lie_on_one_polynomial_whose_constant_is_the_secret():
    line = [(7 + 5 * x).to_bytes(33) for x in (2, 4)]
    assert shamir.join([1, 3], [line]) == [(7).to_bytes(32)]
    shares = shamir.split(secret := b"\xff" * 32, 7, 4)
    assert shamir.join([0, 2, 5, 6], [[shares[n] for n in (0, 2, 5, 6)]]) == [secret]
    assert shamir.join([0, 2, 5], [[shares[n] for n in (0, 2, 5)]]) != [secret]


def added(fields, parts):
    total = sum(int.from_bytes(fixed_point.encode(fields, part), "little") for part in parts)
    content = total.to_bytes(fixed_point.vector_bytes(fields), "little")
    return fixed_point.decode(fields, content, len(parts))


def test_a_thousand_devices_at_the_bounds_do_not_spill_into_the_next_figure():
    narrow, wide = added(
        [Field(3, 16), Field(3, 2.0**80, 128)], [[[99, -99, 1], [2e30, -3, 0]]] * 1000
    )
    assert narrow.tolist() == [16_000, -16_000, 1000]
    assert wide.tolist() == [1000 * 2**80, -3000, 0]


@quick
@given(st.lists(st.floats(-1e38, 1e38, width=64), min_size=3, max_size=6))
def test_wide_figures_add_up_exactly_whatever_their_sizes(values):
    ((total,),) = added([Field(1, 2.0**300, 640)], [[[value]] for value in values])
    assert abs(total - sum(map(Fraction, values))) < 1e-90


def test_a_histogram_gives_every_size_rounded_up_by_less_than_a_bin():
    histogram, sizes = Histogram(24, 16), np.array([[0, 3.3, 1e-3], [70.1, 0.5, 9e4], [1, 1, 1]])
    (counts,) = added([histogram.field(3)], [[histogram.marks(own)] for own in sizes])
    found, true = histogram.sizes(counts, 3), np.sort(sizes.T)
    assert (found >= true).all() and (found <= true * 2 ** (1.001 / 16)).all()
