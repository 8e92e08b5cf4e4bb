"""The jobs that need TensorFlow, and the child process that does one and exits."""

import importlib.util
import os
import subprocess
import sys
import tempfile

import msgspec

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.toolchain import RowShapeError


class Describe(msgspec.Struct, frozen=True, tag=True):
    """Build or load a model and fit it to the data. The result is a `Blueprint`."""

    shape: tuple[int, ...]
    classes: int
    """How many outputs the model is to have."""
    loss: str = "cross_entropy"
    vocabulary: int = 0
    name: str = ""
    """A built-in model's name, unless `file` has what `keras_file.read` gave."""
    file: bytes = b""
    extend: bool = False
    """Whether it continues a run: it takes scaled rows, and its output may grow for new classes."""
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """The schema's, for a model that scales its input in another way."""
    target: tuple[float, ...] = ()
    """The mean and the scale of a quantity, for a user's model that may answer in its units."""


class Convert(msgspec.Struct, frozen=True, tag=True):
    """Export, with TensorFlow's converter, a model that has layers which only Keras knows."""

    keras: bytes


Job = Describe | Convert


class JobResult(msgspec.Struct, frozen=True):
    result: bytes = b""
    refusal: str = ""
    of_row_shape: bool = False


_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    "TF_USE_LEGACY_KERAS": "0",
    "CUDA_VISIBLE_DEVICES": "",
}


def run_in_child(job: Job) -> bytes:
    if not importlib.util.find_spec("tensorflow"):
        raise EdgefedError(
            "compiling a model needs TensorFlow; in a clone of edgefed, "
            "run: pip install '.[server]'"
        )
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as log:
        request.write(msgspec.msgpack.encode(job))
        request.seek(0)
        # In a session of its own, the terminal's Ctrl-C does not reach it. It ends when its
        # standard input closes, which this process's death brings about too.
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "edgefed_models.keras_process", str(request.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            pass_fds=[request.fileno()],
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,
        ) as child:
            assert child.stdout
            try:
                output = child.stdout.read()
            except BaseException:
                child.kill()
                raise
        if child.returncode:
            log.seek(0)
            lines = log.read().decode(errors="replace").strip().splitlines()
            killed = child.returncode == -9 or not lines
            cause = "it was killed, perhaps for lack of memory" if killed else lines[-1]
            raise EdgefedError(f"TensorFlow failed on the model: {cause}")
    answer = msgspec.msgpack.decode(output, type=JobResult)
    if answer.refusal:
        raise (RowShapeError if answer.of_row_shape else InputError)(answer.refusal)
    return answer.result
