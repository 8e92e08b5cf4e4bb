"""TensorFlow Lite Micro itself, which the firmware's engine must equal bit for bit."""

import numpy as np

from tests.conftest import skip_unless_ci


def tflite_micro_outputs(model, rows):
    try:
        from tflite_micro.python.tflite_micro import runtime
    except ImportError:
        skip_unless_ci("needs tflite-micro, which is built for x86-64 Linux only")
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=1 << 21)
    shape = interpreter.get_input_details(0)["shape"]
    outputs = []
    for row in rows:
        interpreter.set_input(row.reshape(shape), 0)
        interpreter.invoke()
        outputs.append(interpreter.get_output(0).reshape(-1))
    return np.array(outputs)
