"""Raw samples give the same features in C, here and on rv32imc, as in Python."""

import subprocess

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from edgefed.esp32.runner import rv32_command
from edgefed_common.data.inputs import InputEncoder
from edgefed_common.schema import Schema
from tests.firmware.programs import built
from tests.firmware.series import AXES, lines_of, of_anomalies, samples, series_bundle, windowed

pytestmark = pytest.mark.slow

KEY = ec.derive_private_key(12345, ec.SECP256R1())


def channels(count, mean=0.0):
    random = np.random.default_rng(count)
    means, scales = random.normal(mean, 5, count).tolist(), random.uniform(0.5, 3, count).tolist()
    names = tuple(f"c{n}" for n in range(count))
    return Schema(names, ("a", "b"), tuple(means), tuple(scales), (count,))


GEARS = replace(
    AXES,
    scale=(2.0, 1.0, 0.5),
    markers=((-999.0,), (), ()),
    categories=((), (), ("0", "1", "2")),
    shares=((), (), (0.5, 0.3, 0.2)),
)
CASES = {
    "the shortest": windowed(channels(1), 2, 1),
    "too short for a spectrum": windowed(channels(4), 31, 7),
    "the shortest spectrum": windowed(channels(2), 32, 40),
    "three axes": windowed(AXES, 128, 64),
    "padded, with three vectors and two more channels": windowed(channels(11), 50, 50),
    "far from zero": windowed(channels(3, mean=1e4), 64, 64),
    "long": windowed(channels(1), 3000, 1500),
    "markers and categories": windowed(GEARS, 40, 20),
    "raw": windowed(GEARS, 20, 9, "raw"),
    "mel at the lowest rate, of two channels": windowed(
        channels(2), 150, 75, "mel", sample_rate=1000
    ),
    "mel of speech": windowed(channels(1), 1000, 700, "mel", sample_rate=8000),
    "mel at the highest frame": windowed(channels(1), 2048, 2048, "mel", sample_rate=48_000),
}


@pytest.fixture(params=["host", "rv32imc"])
def program(request):
    if request.param == "host":
        return [built("answer_lines.sanitized")]
    request.getfixturevalue("rv32_engine")
    return rv32_command("answer_lines.rv32")


def awkward_samples(schema):
    """Each of these lasts a window: as it is, gaps, a spike, stuck, nothing, faint, a pure tone."""
    window, random = schema.front_end.window, np.random.default_rng(1)
    x = samples(7 * window, schema)
    _, gaps, spike, stuck, nothing, faint, tone = x.reshape(7, window, -1)
    gaps[random.random(gaps.shape) < 0.3] = np.nan
    gaps[: window // 3, 0] = -999 if schema.markers else np.inf
    spike[window // 2, 0] = 1e9
    stuck[:] = stuck[0]
    nothing[:, 0] = np.nan
    faint[:] = (faint - schema.mean) / 300 + faint[0]
    tone[:] = 30 * np.sin(np.arange(window) * np.pi / 4)[:, None] + schema.mean
    if schema.categories:
        x[:, 2] = np.where(random.random(len(x)) < 0.1, np.nan, random.integers(3, size=len(x)))
    return x


@pytest.mark.parametrize("schema", CASES.values(), ids=CASES)
def test_the_features_are_pythons(program, schema, tmp_path):
    front_end, x = schema.front_end, awkward_samples(schema)
    (tmp_path / "bundle.bin").write_bytes(series_bundle(KEY, schema))
    (tmp_path / "lines.csv").write_text("\n".join(lines_of(x)) + "\n")
    ran = subprocess.run(program, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
    assert ran.returncode == 0, (ran.stdout[-500:], ran.stderr)

    pairs = np.array([line.split() for line in ran.stdout.splitlines()], np.uint32)
    places, order = np.sort(pairs[:, ::2]), np.argsort(pairs[:, ::2])
    assert (places == np.arange(places.shape[1])).all()
    found = np.take_along_axis(pairs[:, 1::2], order, axis=1).view(np.float32)
    windows = sliding_window_view(x, front_end.window, axis=0)[:: front_end.stride]
    expected = InputEncoder(schema)(windows.swapaxes(1, 2).copy()).reshape(len(windows), -1)
    # A level of an int8 input is some 0.03. The worst are faint bands beside the spike.
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=0.01)
    assert np.isclose(found, expected, rtol=1e-6, atol=3e-5).mean() > 0.95


def random_schema(random):
    """With units of any size, offsets that dwarf them, and features that hardly vary."""
    width, kind = random.integers(1, 8), random.choice(["summary", "summary", "mel", "raw"])
    scale = 10 ** random.uniform(-6, 6, width)
    mean = scale * 10 ** random.uniform(-2, 7, width) * random.choice([-1, 0, 1], width)
    schema = replace(channels(width), mean=tuple(mean.tolist()), scale=tuple(scale.tolist()))
    rate = random.choice([1000, 1400, 2900]).item()
    window = random.integers(128, 400) if kind == "mel" else round(2 ** random.uniform(1, 8))
    schema = windowed(schema, int(window), 1, str(kind), sample_rate=rate)
    scales = tuple(np.multiply(schema.front_end.scale, random.choice([0.01, 1])).tolist())
    schema = replace(schema, front_end=replace(schema.front_end, scale=scales))
    return of_anomalies(schema) if kind == "summary" and random.random() < 0.3 else schema


def test_no_sound_bundle_fails_its_own_tests(tmp_path):
    (tmp_path / "lines.csv").touch()
    for seed in range(60):
        schema = random_schema(np.random.default_rng(seed))
        (tmp_path / "bundle.bin").write_bytes(series_bundle(KEY, schema))
        ran = subprocess.run(built("answer_lines.sanitized"), cwd=tmp_path, capture_output=True)
        assert ran.returncode == 0, (seed, ran.stdout, ran.stderr)
