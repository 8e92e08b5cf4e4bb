"""TensorFlow's process, seen from a real parent."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

pytestmark = pytest.mark.slow

PARENT = """
import signal, sys
import numpy as np
from edgefed_common.litert import LiteRtEngine, classify, tensor_ranges
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_models.toolchain import KerasToolchain

signal.signal(signal.SIGINT, lambda *_: None)
schema = Schema(("a", "b"), ("no", "yes"), (0, 0), (1, 1), (2,))
compiled = KerasToolchain().compile(Settings(), schema)

toolchain = KerasToolchain(lambda job: sys.exit("started TensorFlow again"))
compiled = toolchain.compile(Settings(seed=1, optimizer="adam", batch_size=5), schema)
weights, x = np.frombuffer(compiled.weights, np.float32), np.eye(2, dtype=np.float32)
LiteRtEngine(Plan.from_bytes(compiled.plan)).log_probabilities(weights, x)
float32 = toolchain.export(compiled, weights).float32
print(classify(toolchain.quantize(float32, tensor_ranges(float32, x)), x).shape)
print(sorted({"tensorflow", "keras", "scipy", "h5py"} & set(sys.modules)))
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def compiling(tmp_path):
    """A parent with an empty cache, and its child once that is at work."""
    with subprocess.Popen(
        [sys.executable, "-c", PARENT],
        env=os.environ | {"EDGEFED_CACHE": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as parent:
        (child,) = wait_for(psutil.Process(parent.pid).children)
        wait_for(lambda: child.num_threads() > 1)
        yield parent, child
        parent.kill()


def test_tensorflow_starts_once_says_nothing_and_outlasts_ctrl_c(compiling):
    parent, child = compiling
    os.killpg(parent.pid, signal.SIGINT)
    assert parent.communicate(timeout=300) == ("(2, 2)\n[]\n", "")
    assert has_ended(child)


def test_the_child_dies_with_its_parent(compiling):
    parent, child = compiling
    parent.kill()
    libraries = set()
    with contextlib.suppress(psutil.NoSuchProcess):
        while not has_ended(child):
            libraries |= {mapping.path for mapping in child.memory_maps()}
            time.sleep(0.02)
    # Left to itself, it would have gone on to load h5py and save the model.
    assert not any("h5py" in path for path in libraries)


def test_a_killed_child_is_reported(compiling):
    parent, child = compiling
    child.kill()
    assert "killed" in parent.communicate(timeout=300)[1]
