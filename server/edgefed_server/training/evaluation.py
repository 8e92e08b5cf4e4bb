"""The rows that models are scored and calibrated on: the devices', and any that the server has."""

from collections.abc import Sequence
from functools import partial
from statistics import median_low
from typing import Any

import numpy as np

from edgefed_common import moving_statistics
from edgefed_common.layout import Floats
from edgefed_common.litert import LiteRtEngine, tensor_ranges
from edgefed_common.schema import Schema
from edgefed_common.tasks import Tally
from edgefed_common.toolchain import Ranges
from edgefed_common.wording import by_reason, listed
from edgefed_server.scores import beyond_the_rest, capped, total
from edgefed_server.training import sampling
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.screening import Scored
from edgefed_server.training.server_rows import ServerRows, read_server_file
from edgefed_server.training.transport import Answers

_WIDE_RANGE = 3.0
"""A range this many times the other devices' counts only if the scores speak for it."""
_WIDEST_RANGE = 10.0
"""Even then, no device widens a tensor's range past this many times the median device's."""
_TOLERATED_ACCURACY = 0.01
_GENERATED_ROWS = 256


class Evaluator:
    """With public data no device is asked for any figure, and that data stands in for them."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort, settings, options = cohort, cohort.settings, cohort.setup.options
        self._public, self._test = (
            ServerRows(read_server_file(path, options, settings.task), options) if path else None
            for path in (settings.public_data, settings.test_data)
        )
        if not self._test:
            set_aside = cohort.host.set_aside
            self._test = ServerRows(set_aside, options) if set_aside else self._public
        if self._test and not self._test.count(cohort.setup.schema):
            self._test = None
        self._engine = LiteRtEngine(cohort.plan)

    def judges(self) -> list[str]:
        """The devices that may be asked."""
        return [] if self._public else self.cohort.online()

    def measured(
        self, model: Floats, number: int, hung: Sequence[str], costs: Answers[Any]
    ) -> Floats | None:
        """Batch normalisation's statistics for this model, if it has any and they can be had."""
        cohort = self.cohort
        if cohort.setup.averages_statistics or not any(cohort.plan.layout.moving_statistics()):
            return None
        if self._public:
            rows = self._public.table.rows(cohort.setup.schema)
            return moving_statistics.measure(self._engine, cohort.plan, model, rows)
        able = [name for name in self.judges() if "measure" in cohort.members[name].abilities]
        asked = [name for name in sampling.panel(cohort.settings, able) if name not in hung]
        costs.add_costs(answers := cohort.measure(asked, model, number))
        for line in by_reason(answers.failed):
            cohort.note(f"batch normalisation was measured without {line}")
        if not (reports := answers.figures()):
            cohort.note("in some rounds no device measured batch normalisation", "warning")
            return None
        counts = dict.fromkeys(reports, 1)
        counts |= {name: cohort.members[name].survey.training_rows for name in answers.good}
        shares = capped(counts, cohort.settings.max_weight_ratio)
        return moving_statistics.pooled(_bounded([*reports.values()]), [*shares.values()])

    def of_round(
        self, model: Floats, number: int, hung: Sequence[str]
    ) -> tuple[Answers[Scored], Tally | None]:
        """The panel's scores, and that on the test rows."""
        panel = sampling.panel(self.cohort.settings, self.judges())
        scores = self.cohort.evaluate([name for name in panel if name not in hung], model, number)
        outputs = partial(self._engine.log_probabilities, model)
        return scores, self._test.tally(outputs, self.cohort.setup.schema) if self._test else None

    def on_test_rows(self, tflite: bytes, schema: Schema) -> Tally | None:
        return self._test.of_file(tflite, schema) if self._test else None

    def on_held_out_rows(self, tflite: bytes, schema: Schema) -> dict[str, Tally]:
        if self._public:
            return {"public data": self._public.of_file(tflite, schema)}
        return tallies(self.cohort.score(self.judges(), tflite, schema))

    def int8(self, float32: bytes) -> tuple[bytes, list[str]]:
        """The int8 file, and the judges that have not failed to answer."""
        cohort, schema, judges = self.cohort, self.cohort.setup.schema, self.judges()
        if not cohort.task.quantized:
            return float32, judges
        quantize = partial(cohort.host.toolchain.quantize, float32)
        if self._public:
            rows = cohort.task.calibration_rows(self._public.table.rows(schema))
            return quantize(tensor_ranges(float32, rows)), judges
        generated = tensor_ranges(float32, _generated_rows(schema))
        answers = cohort.calibrate(sampling.panel(cohort.settings, judges), float32, generated)
        present, reports = (
            [name for name in judges if name not in answers.failed],
            answers.figures(),
        )
        for line in by_reason(answers.failed):
            cohort.note(f"int8 was calibrated without {line}")
        if not reports:
            text = "no device reported int8 ranges, so that file was calibrated on generated rows"
            cohort.note(text, "warning")
            return quantize(generated), present
        file, wide = quantize(merge_ranges([*reports.values()])), _wide(reports)
        if not wide or len(wide) == len(reports):
            return file, present
        narrow = quantize(merge_ranges([reports[name] for name in reports if name not in wide]))
        if self._needs_wide_ranges(file, narrow, wide, present):
            return file, present
        cohort.note(f"int8 does without the ranges of {listed(wide)}, far wider than the others'")
        return narrow, present

    def _needs_wide_ranges(
        self, file: bytes, narrow: bytes, wide: Sequence[str], judges: Sequence[str]
    ) -> bool:
        """Whether they help the devices that claim them, at next to no cost to the rest.

        Where those have no scores of their own, the whole fleet's stand for them.
        """
        cohort, gains = self.cohort, []
        scores = [tallies(cohort.score(judges, f, cohort.setup.schema)) for f in (file, narrow)]
        both = scores[0].keys() & scores[1].keys()
        for names in (both.intersection(wide) or both, both.difference(wide)):
            ratio = cohort.settings.max_weight_ratio
            new, old = (total({name: side[name] for name in names}, ratio) for side in scores)
            scored = new.rows and old.rows
            gains.append(cohort.task.headline(new) - cohort.task.headline(old) if scored else 0)
        return gains[0] > 0 and gains[1] > -_TOLERATED_ACCURACY


def tallies(scores: Answers[Scored]) -> dict[str, Tally]:
    return {name: scored.tally for name, scored in scores.figures().items()}


def _bounded(reports: list[Floats]) -> list[Floats]:
    """Of three devices or more, the outermost count as the next, figure by figure."""
    if len(reports) < 3:
        return reports
    ordered, outer = np.sort(reports, axis=0), max(1, len(reports) // 5)
    return [report.clip(ordered[outer], ordered[-1 - outer]) for report in reports]


def _wide(reports: dict[str, Ranges]) -> list[str]:
    found = set()
    for tensor in next(iter(reports.values())):
        reaches = {name: max(map(abs, report[tensor])) for name, report in reports.items()}
        found.update(beyond_the_rest(reaches, _WIDE_RANGE))
    return sorted(found)


def merge_ranges(reports: list[Ranges]) -> Ranges:
    merged = {}
    for tensor in reports[0]:
        lows, highs = zip(*(report[tensor] for report in reports), strict=True)
        reaches = [max(-low, high) for low, high in zip(lows, highs, strict=True)]
        limit = _WIDEST_RANGE * median_low([reach for reach in reaches if reach] or [0.0])
        merged[tensor] = (max(min(lows), -limit), min(max(highs), limit))
    return merged


def _generated_rows(schema: Schema) -> Floats:
    """Rows with the mean and the deviation that scaled features have."""
    random = np.random.default_rng(0)
    shape = (_GENERATED_ROWS, *schema.input_shape)
    if schema.vocabulary:
        return random.integers(schema.vocabulary, size=shape).astype(np.float32)
    return random.standard_normal(shape, np.float32)
