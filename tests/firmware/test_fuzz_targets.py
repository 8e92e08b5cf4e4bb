"""A short, seeded run keeps the targets working. `make -C firmware_esp32 fuzz` is the long one."""

import re
import subprocess

import pytest

from tests.conftest import ROOT
from tests.firmware.fuzz_seeds import write_seeds
from tests.firmware.programs import built

pytestmark = pytest.mark.slow


@pytest.mark.programs("clang", "llvm-symbolizer")
def test_the_fuzzers_reach_the_kernels_and_find_nothing(tmp_path):
    write_seeds(tmp_path)
    kernels = set(re.findall(r"ef_run_\w+", (ROOT / "firmware_esp32/core/int8/step.h").read_text()))
    assert kernels
    for target in ("tflite", "bundle"):
        line = [built(f"fuzz_{target}"), "-seed=1", "-runs=100000", "-print_coverage=1", target]
        ran = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert ran.returncode == 0, ran.stderr[-3000:]
        seeded, fuzzed = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", ran.stderr))
        assert seeded < fuzzed
        reached = set(re.findall(r"^COVERED_FUNC: .* (ef_run_\w+) ", ran.stderr, re.MULTILINE))
        assert reached == kernels
