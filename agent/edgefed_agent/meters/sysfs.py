"""Reading the kernel's one-value files."""

import os
from pathlib import Path

SYS = Path("/sys")


def read_word(path: Path) -> str:
    # A Jetson's sleeping sensor answers EAGAIN, which a buffered read does not raise as OSError.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 256).decode(errors="replace").strip(" \n\0")
    finally:
        os.close(descriptor)
