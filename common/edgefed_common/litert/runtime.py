"""The interpreter, from whichever of the two runtime packages loads on this machine."""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Any

import numpy as np

from edgefed_common.layout import Floats

try:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    PACKAGE = "ai-edge-litert"
except (ImportError, OSError):  # It needs glibc 2.34, though its wheel's tag says 2.27.
    if not find_spec("tflite_runtime"):
        raise
    from tflite_runtime.interpreter import Interpreter, OpResolverType

    PACKAGE = "tflite-runtime"

_MOST_OLD_XNNPACK_BYTES = 100_000
"""The XNNPACK of tflite-runtime, which its 32-bit build lacks anyway, takes a plan in many pieces.
The memory for those grows with the square of the graph's size."""

_announcement = threading.Lock()
_announced = threading.Event()


@contextlib.contextmanager
def _silence_announcement() -> Iterator[None]:
    """The runtime announces XNNPACK on stderr, once in a process, and has no switch for it."""
    with _announcement:
        if _announced.is_set():
            yield
            return
        stderr, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 2)
        try:
            yield
            _announced.set()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            os.close(nowhere)


def open_interpreter(
    content: bytes, threads: int = 1, *, inspect: bool = False, xnnpack: bool = True
) -> Any:
    """With `inspect`, XNNPACK stays out and every tensor can be read after an invocation."""
    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return Interpreter(
        model_content=content,
        num_threads=threads,
        experimental_op_resolver_type=OpResolverType.AUTO if xnnpack and not inspect else plain,
        experimental_preserve_all_tensors=inspect,
    )


def allocate(interpreter: Any, *, inspect: bool = False) -> None:
    with contextlib.nullcontext() if inspect else _silence_announcement():
        interpreter.allocate_tensors()


class PlanGraph:
    """One of a plan's graphs, with its inputs and outputs by name. An input keeps its value."""

    def __init__(self, content: bytes, threads: int) -> None:
        xnnpack = PACKAGE == "ai-edge-litert" or len(content) <= _MOST_OLD_XNNPACK_BYTES
        self._interpreter = open_interpreter(content, threads, xnnpack=xnnpack)
        allocate(self._interpreter, inspect=not xnnpack)
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        self.input_shapes = {entry["name"]: tuple(entry["shape"].tolist()) for entry in inputs}
        self.output_names = [entry["name"] for entry in outputs]
        self._views = {e["name"]: self._interpreter.tensor(e["index"]) for e in inputs + outputs}

    def put(self, values: Mapping[str, Floats | float]) -> None:
        """Set those of the values that this graph takes."""
        for name, value in values.items():
            if name in self.input_shapes:
                self._views[name]()[...] = value

    def run(self) -> None:
        self._interpreter.invoke()

    def view(self, name: str) -> Floats:
        """A tensor in the interpreter's own memory. Let go of it before the next `run`."""
        view: Floats = self._views[name]()
        return view


def padded(rows: Floats, count: int) -> Floats:
    """These rows, and rows of zeros up to the count."""
    if len(rows) == count:
        return rows
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])
