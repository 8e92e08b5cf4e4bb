"""Keras models, compiled in this process, beside what Keras itself makes of them."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from edgefed_common.layout import flatten
from edgefed_common.litert import LiteRtEngine, tensor_ranges
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_models.toolchain import KerasToolchain

CLASSES = 3


def run_job_here(job):
    """The child process's work, without importing TensorFlow again for each model."""
    from edgefed_models.keras_process.work import do

    return do(job)


toolchain = KerasToolchain(run_job_here)


def schema_of(shape, classes=CLASSES, vocabulary=0):
    width = shape[-1]
    names = tuple(f"f{index}" for index in range(width))
    labels = tuple(f"c{index}" for index in range(classes))
    return Schema(names, labels, (0.0,) * width, (1.0,) * width, tuple(shape), vocabulary)


@dataclass
class ArrayRows:
    """Remembers the order in which it was read."""

    x: np.ndarray
    y: np.ndarray
    order: tuple = ()

    def __len__(self):
        return len(self.y)

    def take(self, positions):
        self.order += tuple(positions)
        return self.x[positions], self.y[positions]


def random_rows(count, shape, classes=CLASSES, vocabulary=0, seed=0):
    random = np.random.default_rng(seed)
    size = (count, *shape)
    x = random.integers(vocabulary, size=size) if vocabulary else random.normal(size=size)
    return ArrayRows(x.astype(np.float32), random.integers(classes, size=count, dtype=np.int32))


class Built:
    """A compiled model: a built-in one by name, a file by path, or a Keras model."""

    def __init__(
        self,
        model,
        shape=None,
        classes=CLASSES,
        vocabulary=0,
        extend=False,
        schema=None,
        **settings,
    ):
        schema = schema or schema_of(shape or model.inputs[0].shape[1:], classes, vocabulary)
        with tempfile.TemporaryDirectory() as folder:
            if not isinstance(model, str | Path):
                model.save(Path(folder) / "own.keras")
                model = Path(folder) / "own.keras"
            settings = Settings(model=str(model), **settings)
            self.compiled = toolchain.compile(settings, schema, extend)
        self.plan = Plan.from_bytes(self.compiled.plan)
        self.weights = np.frombuffer(self.compiled.weights, np.float32)
        self.engine = LiteRtEngine(self.plan)

    def keras_engine(self):
        from edgefed_agent.keras_engine import KerasEngine

        return KerasEngine(self.plan, self.compiled.keras)

    def files(self, calibration, weights=None):
        exported = toolchain.export(self.compiled, self.weights if weights is None else weights)
        int8 = toolchain.quantize(exported.float32, tensor_ranges(exported.float32, calibration))
        return {"float32": exported.float32, "float16": exported.float16, "int8": int8}


def load_keras(content):
    import keras

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.keras"
        path.write_bytes(content)
        return keras.saving.load_model(path, safe_mode=True)


def weights_of(model):
    return flatten(model.get_weights())


def operators_of(content):
    from ai_edge_litert import schema_py_generated as schema

    model = schema.ModelT.InitFromPackedBuf(content, 0)
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    codes = [names[entry.builtinCode] for entry in model.operatorCodes]
    return [codes[operator.opcodeIndex] for operator in model.subgraphs[0].operators]


def run_on_micro(int8, x):
    """Probabilities from TensorFlow Lite Micro, the interpreter that microcontrollers run."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    micro = runtime.Interpreter.from_bytes(int8, arena_size=2**20)
    grid = micro.get_input_details(0)["quantization_parameters"]
    stored = np.clip(np.rint(x / grid["scales"][0]) + grid["zero_points"][0], -128, 127)
    outputs = []
    for row in stored.astype(np.int8):
        micro.set_input(row[None], 0)
        micro.invoke()
        outputs.append(micro.get_output(0)[0])
    return (np.array(outputs, np.float32) + 128) / 256
