"""The application of `edgefed bench live`, in a process that loads nothing else."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import edgefed

_CALLS = 2000
_TURNS = 25


def _microseconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    for _ in range(_CALLS):
        call()
    return (time.process_time() - started) / _CALLS * 1e6


def main(state_dir: str, name: str, tflite: str, row: list[float]) -> dict[str, float]:
    model = edgefed.live_model(name, state_dir)
    import numpy as np

    from edgefed_common.litert.runtime import allocate, open_interpreter

    interpreter = open_interpreter(Path(tflite).read_bytes())
    allocate(interpreter)
    (taken,), (given,) = interpreter.get_input_details(), interpreter.get_output_details()
    x, first, last = np.zeros(taken["shape"], np.float32), taken["index"], given["index"]

    def bare() -> object:
        interpreter.set_tensor(first, x)
        interpreter.invoke()
        return interpreter.get_tensor(last)

    rows, named, array = [row], [dict(zip(model.features, row, strict=True))], np.array([row])
    calls = {
        "bare LiteRT": bare,
        "a list": lambda: model.predict(rows),
        "a dict": lambda: model.predict(named),
        "an array": lambda: model.predict(array),
    }
    turns = [{way: _microseconds(call) for way, call in calls.items()} for _ in range(_TURNS)]
    # getrusage would count the parent, whose peak a child inherits.
    peak_kib = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    medians = {way: statistics.median(turn[way] for turn in turns) for way in calls}
    return {**medians, "peak_mb": int(peak_kib) * 1024 / 1e6}


if __name__ == "__main__":
    print(json.dumps(main(*json.loads(sys.argv[1]))))
