"""The scores that a run folder does not hold: in tflite-micro, and as Pal et al. take them."""

import importlib.util
from collections import deque

import numpy as np

from edgefed.experiments.measures import Figures
from edgefed_common.data import Table
from edgefed_common.engine import Rows, chunks
from edgefed_common.schema import Schema
from edgefed_common.tasks import task_of
from edgefed_common.toolchain import Precision
from edgefed_server import measured
from edgefed_server.records import ExportedModel
from edgefed_server.training import Candidate

_ARENA_BYTES = 16 * 2**20


def has_tflite_micro() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


def micro_accuracy(int8: bytes, rows: Rows) -> float | None:
    """None if TensorFlow Lite Micro cannot run the file. It prints the reason itself."""
    from tflite_micro.python.tflite_micro import runtime

    try:
        interpreter = runtime.Interpreter.from_bytes(int8, arena_size=_ARENA_BYTES)
    except RuntimeError:
        return None
    details = interpreter.get_input_details(0)
    grid = details["quantization_parameters"]
    right = 0
    for x, labels in chunks(rows):
        if details["dtype"] == np.int8:
            x = np.clip(np.rint(x / grid["scales"][0]) + grid["zero_points"][0], -128, 127)
        for row, label in zip(x.astype(details["dtype"]), labels, strict=True):
            interpreter.set_input(row.reshape(details["shape"]), 0)
            interpreter.invoke()
            right += int(interpreter.get_output(0).argmax() == label)
    return right / len(rows)


class LastFive:
    """Pal et al. 2023, II-F and II-G: means over the last five rounds' models.

    Their server scores on all rows, training rows included. This takes a publisher's place, so
    those scores reach neither the training session nor its run folder.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._recent: deque[Candidate] = deque(maxlen=5)
        self._models: list[ExportedModel] = []

    def check(self, schema: Schema) -> None:
        """Any model can be scored."""

    def offer(self, candidate: Candidate) -> bool:
        if candidate.final:  # The clients are still there, and only now are the last five known.
            self._models = [recent.export() for recent in self._recent]
        else:
            self._recent.append(candidate)
        return False

    def figures(self, precision: Precision) -> Figures:
        if not self._models:
            return {}
        schema = self._models[0].schema
        rows, task = self._table.rows(schema), task_of(schema)
        scores = [
            task.score(task.tally(task.of_file(m.files[precision]), rows)) for m in self._models
        ]
        clients = [score for m in self._models if (score := m.results[precision].clients)]
        loss = measured.mean(score.loss for score in scores)
        accuracy = measured.mean(score.accuracy for score in scores)
        client_loss = measured.mean(score.loss for score in clients)
        client_accuracy = measured.mean(score.accuracy for score in clients)
        return {
            "last5_all_rows_loss": loss,
            "last5_client_loss": client_loss,
            "last5_all_rows_accuracy": accuracy,
            "last5_client_accuracy": client_accuracy,
            "last5_loss_deviation": deviation(loss, client_loss),
            "last5_accuracy_deviation": deviation(accuracy, client_accuracy),
        }


def deviation(server: float | None, client: float | None) -> float | None:
    """The difference over the mean. The paper gives no formula, and this one gives its Table I."""
    if server is None or client is None or not server + client:
        return None
    return 2 * abs(server - client) / (server + client)
