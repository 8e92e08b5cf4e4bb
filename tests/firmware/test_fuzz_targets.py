"""A short, seeded run keeps the targets working. `make -C firmware_esp32 fuzz` is the long one."""

import re
import subprocess

import pytest

from tests.conftest import ROOT
from tests.firmware.fuzz_seeds import write_seeds
from tests.firmware.programs import built

pytestmark = pytest.mark.slow

KERNELS = set(re.findall(r"ef_run_\w+", (ROOT / "firmware_esp32/core/int8/step.h").read_text()))
# Functions that are not static, so that no compiler's inlining can hide them.
STAGES = {"ef_model_test", "ef_category_of_text", "ef_csv_set_sample", "ef_json_decision"}
STAGES |= {"ef_is_suspect", "ef_walk_names"}
STAGES |= {"ef_extract_summary", "ef_extract_mel", "ef_spectrum_power", "ef_watch_decide"}
STAGES |= {"ef_learner_add", "ef_baseline_store", "ef_baseline_find", "ef_watch_use"}
PACKED = {"ef_packed_file_tensor", "ef_packed_take_row", "ef_convolve_packed"}
MUST_REACH = {"tflite": KERNELS | PACKED, "bundle": KERNELS | PACKED | STAGES}


@pytest.mark.programs("clang", "llvm-symbolizer")
@pytest.mark.parametrize("target", MUST_REACH)
def test_a_fuzzer_reaches_what_matters_and_finds_nothing(target, tmp_path):
    write_seeds(tmp_path)
    line = [built(f"fuzz_{target}"), "-seed=1", "-runs=100000", "-print_coverage=1", target]
    ran = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stderr[-3000:]
    seeded, fuzzed = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", ran.stderr))
    assert seeded < fuzzed
    reached = set(re.findall(r"^COVERED_FUNC: .*? (\w+) \S+$", ran.stderr, re.MULTILINE))
    assert KERNELS and MUST_REACH[target] <= reached
