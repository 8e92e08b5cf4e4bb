"""The rows that models are scored and calibrated on: the devices', and any that the server has."""

from collections.abc import Sequence
from functools import partial
from statistics import median_low

import numpy as np

from edgefed_common.data import Table
from edgefed_common.engine import calibration_rows
from edgefed_common.layout import Floats
from edgefed_common.litert import LiteRtEngine, tensor_ranges
from edgefed_common.schema import Schema
from edgefed_common.tasks import Tally, task_of
from edgefed_common.toolchain import Ranges
from edgefed_server.events import Notice
from edgefed_server.training import sampling
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.screening import Scored
from edgefed_server.training.setup import read_server_file
from edgefed_server.training.transport import Answers

_WIDEST_RANGE = 10.0
"""No device widens a tensor's range past this many times the median device's."""
_GENERATED_ROWS = 256


class Evaluator:
    """With public data no device is asked for any figure, and that data stands in for them."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort, settings, options = cohort, cohort.settings, cohort.setup.options
        public = settings.public_data
        self._public = read_server_file(public, options) if public else None
        self._test = cohort.host.set_aside or self._public
        if settings.test_data:
            self._test = read_server_file(settings.test_data, options)
        self._test_rows = self._test.rows(cohort.setup.schema) if self._test else None
        self._engine = LiteRtEngine(cohort.plan)

    def judges(self) -> list[str]:
        """The devices that may be asked."""
        return [] if self._public else self.cohort.online()

    def of_round(
        self, model: Floats, number: int, hung: Sequence[str]
    ) -> tuple[Answers[Scored], Tally | None]:
        """The panel's scores, and that on the test rows. Those who hung are not waited for."""
        panel = sampling.panel(self.cohort.settings, self.judges())
        scores = self.cohort.evaluate([name for name in panel if name not in hung], model, number)
        outputs = partial(self._engine.log_probabilities, model)
        return scores, self.cohort.task.tally(outputs, self._test_rows) if self._test_rows else None

    def on_test_rows(self, tflite: bytes, schema: Schema) -> Tally | None:
        return _tally(self._test, tflite, schema) if self._test and self._test_rows else None

    def on_held_out_rows(self, tflite: bytes, schema: Schema) -> dict[str, Tally]:
        if self._public:
            return {"public data": _tally(self._public, tflite, schema)}
        return tallies(self.cohort.score(self.judges(), tflite, schema))

    def ranges(self, float32: bytes) -> tuple[Ranges, list[str]]:
        """The int8 ranges, and the judges that have not failed to answer."""
        cohort, schema, judges = self.cohort, self.cohort.setup.schema, self.judges()
        if self._public:
            return tensor_ranges(float32, calibration_rows(self._public.rows(schema))), judges
        generated = tensor_ranges(float32, _generated_rows(schema))
        answers = cohort.calibrate(sampling.panel(cohort.settings, judges), float32, generated)
        present = [name for name in judges if name not in answers.failed]
        if answers.good:
            return merge_ranges(list(answers.good.values())), present
        cohort.host.tell(
            Notice("no device reported int8 ranges, so that file was calibrated on generated rows")
        )
        return generated, present


def tallies(scores: Answers[Scored]) -> dict[str, Tally]:
    return {name: scored.tally for name, scored in scores.good.items()}


def merge_ranges(reports: list[Ranges]) -> Ranges:
    merged = {}
    for tensor in reports[0]:
        lows, highs = zip(*(report[tensor] for report in reports), strict=True)
        reaches = [max(-low, high) for low, high in zip(lows, highs, strict=True)]
        limit = _WIDEST_RANGE * median_low([reach for reach in reaches if reach] or [0.0])
        merged[tensor] = (max(min(lows), -limit), min(max(highs), limit))
    return merged


def _tally(table: Table, tflite: bytes, schema: Schema) -> Tally:
    task = task_of(schema)
    return task.tally(task.of_file(tflite), table.rows(schema))


def _generated_rows(schema: Schema) -> Floats:
    """Rows with the mean and the deviation that scaled features have."""
    random = np.random.default_rng(0)
    shape = (_GENERATED_ROWS, *schema.shape)
    if schema.vocabulary:
        return random.integers(schema.vocabulary, size=shape).astype(np.float32)
    return random.standard_normal(shape, np.float32)
