"""Plans and exported files under `tflite-runtime` 2.14 and NumPy 1.26, which a 32-bit Pi has."""

import os
import subprocess

import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.litert import classify, tensor_ranges
from tests.conftest import ROOT, skip_unless_ci
from tests.models.layer_cases import (
    ACTIVATIONS,
    CASES,
    IMAGE,
    SEQUENCE,
    TOKENS,
    VOCABULARY,
    layer,
    merge,
    model_of,
)
from tests.models.workbench import Built, random_rows

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

ON_THE_DEVICE = """
import sys, types
import numpy as np
from edgefed_common.engine import Instructions
from edgefed_common.litert import LiteRtEngine, classify, runtime, tensor_ranges
from edgefed_common.plan import Plan

if sys.argv[3] == "builtin":  # The 32-bit build has no XNNPACK.
    plain = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime.OpResolverType = types.SimpleNamespace(AUTO=plain, **{plain.name: plain})

assert "tflite_runtime" in sys.modules and np.__version__.startswith("1.26")
given = dict(np.load(sys.argv[1]))
x = given["x"]

class Rows:
    def __len__(self): return len(x)
    def take(self, positions): return x[positions], given["y"][positions]

engine = LiteRtEngine(Plan.from_bytes(given["plan"].tobytes()))
weights, _ = engine.train(given["weights"], Rows(), Instructions(1, 0.001, 3, 0.01, 0.1))
np.savez(
    sys.argv[2],
    weights=weights,
    log_probabilities=engine.log_probabilities(weights, x),
    ranges=list(tensor_ranges(given["float32"].tobytes(), x).values()),
    **{name: classify(given[name].tobytes(), x) for name in ("float32", "float16", "int8")},
)
"""


@pytest.fixture(scope="module")
def old_python():
    folder = ROOT / "build" / "tflite-runtime"
    if not (folder / "complete").exists():
        skip_unless_ci(
            "needs the program python3.11, with which `make test` installs tflite-runtime"
        )
    return folder / "bin" / "python"


def steps_of(*names):
    return [step for name in names for step in CASES[name][1:]]


def sequence_layers():
    names = ("conv1d narrowing", "layer norm", "dropout", *ACTIVATIONS[:3])
    steps = steps_of("embedding", *names, "bidirectional lstm")
    return model_of(TOKENS, *steps), TOKENS, VOCABULARY


def image_layers():
    names = ("batch norm on images", "concatenate", "zero padding", "max pooling 2d same")
    steps = steps_of(
        *names, "separable2d", ACTIVATIONS[0], "average pooling 2d same", "global max 2d"
    )
    return model_of(IMAGE, *steps), IMAGE, 0


def sliced_and_broadcast():
    import keras

    names = ("fixed scalings", "squeeze and excite", "operations", "activity penalties")
    body = model_of(SEQUENCE, *steps_of(*names))
    other = model_of(SEQUENCE, *steps_of("backward slices"))
    x = keras.Input(SEQUENCE)
    return keras.Model(x, keras.layers.Average()([body(x), other(x)])), SEQUENCE, 0


def in_tiles():
    shape = (16, 16, 8)
    deep = layer("DepthwiseConv2D", 3, padding="same")
    residual = (layer("Conv2D", 16, 3, padding="same"), layer("BatchNormalization"), merge("Add"))
    return model_of(shape, deep, *residual, layer("Conv2D", 4, 3, 2)), shape, 0


@pytest.mark.parametrize(
    "make",
    [lambda: ("bean-cnn", (16,), 0), sequence_layers, image_layers, sliced_and_broadcast, in_tiles],
)
def test_the_old_runtime_trains_and_predicts_as_litert_does(old_python, make, tmp_path):
    model, shape, vocabulary = make()
    built = Built(model, shape, vocabulary=vocabulary, optimizer="momentum")
    rows = random_rows(9 * 32 + 5, shape, vocabulary=vocabulary)
    files = built.files(rows.x)
    blobs = {
        k: np.frombuffer(v, np.uint8) for k, v in (files | {"plan": built.compiled.plan}).items()
    }
    np.savez(tmp_path / "given.npz", x=rows.x, y=rows.y, weights=built.weights, **blobs)
    weights, _ = built.engine.train(built.weights, rows, Instructions(1, 0.001, 3, 0.01, 0.1))
    expected = built.engine.log_probabilities(weights, rows.x)
    ranges = list(tensor_ranges(files["float32"], rows.x).values())
    paths = (tmp_path / "given.npz", tmp_path / "found.npz")
    for kernels in ("xnnpack", "builtin"):
        finished = subprocess.run(
            [old_python, "-c", ON_THE_DEVICE, *paths, kernels],
            env=os.environ | {"PYTHONPATH": str(ROOT / "common")},
            capture_output=True,
            text=True,
        )
        assert (finished.returncode, finished.stderr) == (0, "")
        with np.load(tmp_path / "found.npz") as found:
            np.testing.assert_allclose(found["weights"], weights, atol=1e-4)
            np.testing.assert_allclose(found["log_probabilities"], expected, atol=1e-3)
            np.testing.assert_allclose(found["ranges"], ranges, atol=1e-3)
            for name, content in files.items():
                assert np.abs(found[name] - classify(content, rows.x)).mean() < 0.01
