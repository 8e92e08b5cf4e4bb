import shutil
from pathlib import Path

import pytest

from edgefed.esp32.runner import rv32_command
from edgefed.esp32.sources import build_program
from tests.conftest import skip_unless_ci


def built(target, *programs):
    for program in ("make", "cc", *programs):
        if not shutil.which(program):
            skip_unless_ci(f"needs the program {program}")
    if not target.startswith("run_model") and not any(
        Path(prefix, "include/psa/crypto.h").exists() for prefix in ("/usr", "/usr/local")
    ):
        skip_unless_ci("needs Mbed TLS's headers (libmbedtls-dev)")
    return str(build_program(target, "gcc libmbedtls-dev"))


@pytest.fixture(scope="session")
def sanitized_engine():
    return [built("run_model.sanitized")]


@pytest.fixture(scope="session")
def rv32_engine():
    for program in ("make", "riscv64-unknown-elf-gcc", "qemu-system-riscv32"):
        if not shutil.which(program):
            skip_unless_ci(f"needs the program {program}")
    return rv32_command()
