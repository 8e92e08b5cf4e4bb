"""A short, seeded run keeps the targets working. `make -C firmware_esp32 fuzz` is the long one."""

import re
import subprocess

import pytest

from tests.firmware.fuzz_seeds import write_seeds
from tests.firmware.programs import built


@pytest.mark.programs("clang")
def test_the_fuzzers_reach_the_kernels_and_find_nothing(tmp_path):
    write_seeds(tmp_path)
    for target in ("tflite", "bundle"):
        line = [built(f"fuzz_{target}"), "-seed=1", "-runs=100000", target]
        ran = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert ran.returncode == 0, ran.stderr[-3000:]
        seeded, fuzzed = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", ran.stderr))
        assert 400 < seeded < fuzzed
        assert fuzzed > 600  # It varies by about 20 between runs, so fewer inputs can fall short.
