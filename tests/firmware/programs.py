"""The firmware's programs, built once into the cache."""

import functools
import shutil
import subprocess

from edgefed.esp32.host import HOST_PACKAGES
from edgefed.esp32.sources import build_program
from tests.conftest import skip_unless_ci


def require_programs(*programs):
    for program in programs:
        if not shutil.which(program):
            skip_unless_ci(f"needs the program {program}")


@functools.cache
def built(target):
    require_programs("make", "cc")
    probe = subprocess.run(["cc", "-E", "-"], input=b"#include <psa/crypto.h>", capture_output=True)
    if probe.returncode:
        skip_unless_ci("needs Mbed TLS's headers (libmbedtls-dev)")
    return build_program(target, HOST_PACKAGES)
