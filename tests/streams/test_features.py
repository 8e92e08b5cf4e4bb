"""The front end's features, against SciPy's own functions and sums done by hand."""

import itertools

import numpy as np
import pytest
from scipy import signal, stats

from edgefed_common.front_end import mel, summary
from edgefed_common.front_end.features import Extractor, filled
from edgefed_common.front_end.spec import FrontEnd

MEAN, SCALE = np.array([0.5, -2, 9.8, 100]), np.array([1, 2, 3, 40.0])
EDGES = {
    32: [1, 2, 3, 4, 5, 6, 7, 11, 17],
    100: [1, 2, 3, 4, 5, 6, 9, 13, 19, 28, 38, 50, 65],
    128: [1, 2, 3, 4, 5, 6, 9, 13, 19, 28, 38, 50, 65],
}


def samples(window, seed=0):
    random = np.random.default_rng(seed)
    waves = np.sin(np.arange(window)[:, None] * random.uniform(0.1, 2, 4))
    return (waves + random.gamma(2, 0.5, (window, 4))).astype(np.float32)


def features(x, kind="summary", rate=0, mean=MEAN, scale=SCALE):
    return Extractor(FrontEnd(len(x), 1, kind, rate), mean, scale)(x[None].copy())[0]


def by_scipy(x):
    window = len(x)
    slope = stats.linregress(np.arange(window) / window, x).slope
    found = [x.mean(), slope, x[-(window // 4) :].mean(), np.log(x.var())]
    if window < 32:
        return found
    size = 2 ** int(np.ceil(np.log2(window)))
    hertz, density = signal.periodogram(x, nfft=size, return_onesided=False)
    power = density[1 : size // 2 + 1] / size
    shares, edges = power / power.sum(), EDGES[window]
    return [
        *(*found, x.min(), x.max(), stats.skew(x), np.log(stats.kurtosis(x, fisher=False) + 0.1)),
        *(np.sqrt((shares**2).sum()), 2 * shares @ np.abs(hertz[1 : size // 2 + 1])),
        *(np.log(power[a - 1 : b - 1].sum() + 1e-6) for a, b in itertools.pairwise(edges)),
    ]


@pytest.mark.parametrize("window", [8, 30, 32, 100, 128])
def test_summary_is_what_scipy_gives(window):
    x = samples(window).astype(float)
    expected = [value for channel in x.T for value in by_scipy(channel)]
    if window >= 32:
        length = np.linalg.norm((x * SCALE + MEAN)[:, :3], axis=1) / np.linalg.norm(SCALE[:3])
        expected += by_scipy(length)
        expected += [stats.pearsonr(x[:, a], x[:, b])[0] for a, b in ((0, 1), (1, 2), (2, 0))]
    assert features(samples(window)) == pytest.approx(expected, abs=1e-4)
    assert len(expected) == summary.feature_count(window, 4)


@pytest.mark.parametrize(("rate", "size"), [(8000, 256), (16000, 512), (44100, 1024)])
def test_mel_is_scipys_spectrogram_through_htk_triangles(rate, size):
    x = samples(4 * size + 7)[:, :1]
    hertz, _, density = signal.spectrogram(
        x[:, 0].astype(float),
        rate,
        "hann",
        size,
        size // 2,
        return_onesided=False,
        scaling="spectrum",
    )
    power, hertz = (
        density[: size // 2 + 1] / 4,
        np.abs(hertz[: size // 2 + 1]),
    )  # Hann's mean is 1/2.
    corners = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + rate / 1400), 26) / 2595) - 1)
    rising = (hertz - corners[:-2, None]) / np.diff(corners)[:-1, None]
    falling = (corners[2:, None] - hertz) / np.diff(corners)[1:, None]
    expected = np.log(np.minimum(rising, falling).clip(min=0) @ power + 1e-6).T
    assert features(x, "mel", rate, MEAN[:1], SCALE[:1]) == pytest.approx(expected, abs=1e-4)
    assert len(expected) == mel.frame_count(len(x), rate)


def test_a_missing_sample_repeats_the_one_before_and_a_dead_channel_is_the_mean():
    nan = np.nan
    x = np.array([[[nan, nan], [2, nan], [nan, nan], [nan, nan], [5, nan]]], np.float32)
    assert filled(x)[0].T.tolist() == [[2, 2, 2, 2, 5], [0] * 5]


@pytest.mark.parametrize("value", [0, 3e38, -3e38, np.nan])
def test_no_sample_makes_a_feature_that_is_not_finite(value):
    flat, spiked = np.full((64, 4), value, np.float32), samples(64)
    spiked[9] = value
    assert np.isfinite([features(flat), features(spiked)]).all()


def test_a_features_own_units_do_not_depend_on_the_fleets_scaling():
    raw = samples(128) * SCALE + MEAN

    def in_own_units(mean, scale):
        terms = np.array([f[2:] for f in summary.features_of(128, mean, scale)]).T
        return (
            features(np.float32((raw - mean) / scale), mean=mean, scale=scale) * terms[0] + terms[1]
        )

    # The floor under a band's power is not scaled, and is a hundredth of the weakest band's.
    assert in_own_units(MEAN, SCALE) == pytest.approx(in_own_units(MEAN + 1, SCALE / 2), abs=0.01)
