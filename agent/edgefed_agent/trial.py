"""A few training steps in a process of their own, which show whether this system can train.

A runtime that was built for another processor kills its process, so the process that asks loads
neither NumPy nor LiteRT. `python -m edgefed_agent.trial` is for install.sh.
"""

import os
import platform
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

BUILT_IN_WORKLOAD = Path(__file__).with_name("bean-cnn.workload")
"""What `edgefed server compare` writes for a fleet that holds Dry Bean."""

_TIMEOUT_S = 600
_NUMPY, _LITERT, _TRAINING = "NumPy does not load", "LiteRT does not load", "training fails"
_REINSTALL = "run install.sh, which tries each runtime and keeps the one that trains here"


class Outcome(NamedTuple):
    works: bool
    text: str
    """The runtime, or what failed and the fix."""
    numpy_loads: bool = True


def try_training() -> Outcome:
    line = [sys.executable, "-P", "-c", f"import {__spec__.name} as trial; trial.train()"]
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ}
    try:
        done = subprocess.run(
            line, capture_output=True, errors="replace", timeout=_TIMEOUT_S, env=environment
        )
    except subprocess.TimeoutExpired:
        return Outcome(False, f"a few training steps took over {_TIMEOUT_S} s; {_REINSTALL}")
    stage = done.stdout.strip().rpartition("\n")[2] or "Python does not start"
    if done.returncode == 0:
        return Outcome(True, stage)
    cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
    if done.returncode < 0:
        cause = signal.strsignal(-done.returncode) or cause
    fix = _fix(stage, -done.returncode, done.stderr)
    return Outcome(False, f"{stage} ({cause}); {fix}", stage != _NUMPY)


def _fix(stage: str, killed_by: int, errors: str) -> str:
    if killed_by == signal.SIGKILL:
        return "the system may have run out of memory, so stop other programs"
    if killed_by == signal.SIGILL and stage == _NUMPY and platform.machine() == "aarch64":
        return "set OPENBLAS_CORETYPE=ARMV8, for the service too, or run install.sh again"
    if killed_by == signal.SIGILL:
        return f"it was built for a newer processor, so {_REINSTALL}"
    if "GLIBC" in errors:
        return f"it needs a newer system than glibc {platform.libc_ver()[1]}, so {_REINSTALL}"
    if "libopenblas" in errors:
        return "run `sudo apt install libopenblas0`"
    return _REINSTALL


def train() -> None:
    """Each stage is named before it begins, by what to say if the process ends there."""
    print(_NUMPY, flush=True)
    import numpy as np

    print(_LITERT, flush=True)
    from edgefed_common.litert import LiteRtEngine
    from edgefed_common.litert.runtime import PACKAGE

    print(_TRAINING, flush=True)
    from edgefed_common.data import hold_out, table_from_arrays
    from edgefed_common.engine import Instructions, calibration_rows
    from edgefed_common.plan import Plan
    from edgefed_common.schema import Schema
    from edgefed_common.workload import Workload

    workload = Workload.read(BUILT_IN_WORKLOAD)
    plan, weights = Plan.from_bytes(workload.plan), np.frombuffer(workload.weights, "<f4")
    width, labels = plan.row_shape[0], np.arange(10 * plan.batch_size) % 2
    x = np.random.default_rng(0).normal(2 * labels[:, None] - 1, 0.5, (len(labels), width))
    table = table_from_arrays(x, labels)
    schema = Schema(table.features, table.classes, (0.0,) * width, (1.0,) * width, (width,))
    rows, engine, losses = hold_out(table).training(schema), LiteRtEngine(plan), []
    calibration_rows(rows)
    for seed in range(3):
        weights, loss = engine.train(weights, rows, Instructions(1, 0.1, seed))
        losses.append(loss)
    if not losses[-1] < losses[0] / 2:
        sys.exit(f"on easy rows, the loss went from {losses[0]:.3g} to {losses[-1]:.3g}")
    print(f"{PACKAGE} {version(PACKAGE)} trains, with NumPy {np.__version__}")


if __name__ == "__main__":
    outcome = try_training()
    print(outcome.text, file=sys.stderr)
    sys.exit(not outcome.works)
