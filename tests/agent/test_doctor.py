"""`doctor` on systems whose NumPy or LiteRT is broken."""

import json
import os
import subprocess

import pytest

from edgefed.local.fleet import AGENT

ILLEGAL_INSTRUCTION = "import os, signal; os.kill(os.getpid(), signal.SIGILL)"
OLD_GLIBC = "raise OSError('/lib/libc.so.6: version `GLIBC_2.34` not found')"
NARROW_INDICES = """
import edgefed_common.engine
def take(self, positions):
    raise TypeError("Cannot cast array data from dtype('int64') to dtype('int32')")
edgefed_common.engine.ResidentRows.take = take
"""
WRONG_ARITHMETIC = """
import edgefed_common.litert.runtime
edgefed_common.litert.runtime.PlanGraph.run = lambda self: self.view("loss").fill(1)
"""


def runtime_finding(tmp_path, modules):
    for name, source in modules.items():
        (tmp_path / f"{name}.py").write_text(source)
    done = subprocess.run(
        [*AGENT, "doctor", "--json", "--state-dir", "state"],
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
    )
    assert done.returncode == 1  # It has not joined.
    return next(entry for entry in json.loads(done.stdout) if entry["check"] == "runtime")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "source", "words"),
    [
        ("numpy", ILLEGAL_INSTRUCTION, ["NumPy", "Illegal instruction"]),
        ("ai_edge_litert", ILLEGAL_INSTRUCTION, ["LiteRT", "Illegal instruction"]),
        ("ai_edge_litert", OLD_GLIBC, ["LiteRT", "GLIBC_2.34"]),
        ("sitecustomize", NARROW_INDICES, ["training", "int32"]),
        ("sitecustomize", WRONG_ARITHMETIC, ["training", "loss"]),
    ],
)
def test_a_runtime_that_cannot_train_is_named_with_its_fix(tmp_path, module, source, words):
    found = runtime_finding(tmp_path, {module: source})

    assert found["status"] == "failed"
    assert all(word in found["text"] for word in [*words, "install.sh"])
