"""Running the firmware's engine, or all its stages: on rv32imc under QEMU, or on this machine."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefed.esp32.sources import build_program
from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats

RV32_PACKAGES = "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf qemu-system-misc"

_QEMU = "qemu-system-riscv32"
# With `-icount shift=0`, the processor's counter gives the exact number of instructions.
_QEMU_OPTIONS = (
    "-M virt -bios none -nic none -display none -serial none -monitor none -icount shift=0 "
    "-chardev stdio,id=console -semihosting-config enable=on,chardev=console"
)


class Figures(msgspec.Struct, frozen=True):
    """Instructions and stack are counted on rv32imc alone."""

    arena_bytes: int
    operations: int
    instructions: int
    """Of the row that took the most."""
    load_instructions: int
    stack_bytes: int


class DecisionFigures(msgspec.Struct, frozen=True):
    instructions: int
    """From raw values to a decision, for the one that took the most."""
    stack_bytes: int


def rv32_command(target: str = "run_model.rv32") -> list[str]:
    if not shutil.which(_QEMU):
        raise EdgefedError(f"{_QEMU} is missing; on Debian, run: sudo apt install {RV32_PACKAGES}")
    program = build_program(target, RV32_PACKAGES)
    return [_QEMU, *_QEMU_OPTIONS.split(), "-kernel", str(program)]


def run_model(
    command: Sequence[str], model: bytes, rows: NDArray[np.int8]
) -> tuple[NDArray[np.int8], Figures]:
    with _run(command, {"model.tflite": model, "inputs.bin": rows.tobytes()}) as (folder, printed):
        outputs = np.fromfile(folder / "outputs.bin", np.int8).reshape(len(rows), -1)
    return outputs, msgspec.json.decode(printed, type=Figures)


def run_bundle(bundle: bytes, samples: Floats) -> DecisionFigures:
    """On rv32imc. The samples are raw, and must be enough for two decisions."""
    files = {"bundle.bin": bundle, "samples.bin": samples.astype("<f4").tobytes()}
    with _run(rv32_command("run_bundle.rv32"), files) as (_, printed):
        return msgspec.json.decode(printed, type=DecisionFigures)


@contextmanager
def _run(command: Sequence[str], files: Mapping[str, bytes]) -> Iterator[tuple[Path, str]]:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        ran = subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if ran.returncode:
            raise EdgefedError(f"the firmware's engine stopped: {ran.stdout}{ran.stderr}".strip())
        yield Path(folder), ran.stdout
