"""From a sensor's rows to a model's answers. Every command and the Python API come through here."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import DataOptions, Table
from edgefed_common.data.given import table_to_answer, values_of_rows
from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.data.inputs import InputEncoder
from edgefed_common.data.markers import remarks_on_markers
from edgefed_common.data.notes import Reminders
from edgefed_common.data.options import DEFAULT_OPTIONS
from edgefed_common.data.table import Scaler
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.litert import classify
from edgefed_common.schema import Schema
from edgefed_common.stream import Stream
from edgefed_common.suspects import Suspects
from edgefed_common.tasks import Answer, task_of
from edgefed_common.tasks.alarms import Alarms
from edgefed_common.tasks.anomaly import Anomaly
from edgefed_common.tasks.baseline import Baseline, Learner
from edgefed_common.wording import plural

log = logging.getLogger(__name__)


class Predictor:
    """Takes one source's rows in order, in any number of calls, and gives the same answers.

    Rows are cut into windows if the model has a front end, and are made into its inputs. Then the
    task decodes the model's outputs, or `Alarms` compares the inputs with the device's baseline.
    """

    def __init__(
        self,
        model: bytes,
        schema: Schema,
        options: DataOptions = DEFAULT_OPTIONS,
        *,
        check: bool = False,
        baseline: Baseline | None = None,
    ) -> None:
        """With `check`, each answer has `suspect`, and an anomaly's `causes`: lists of features."""
        self.schema, self.options = _with_given_markers(schema, options), options
        self._model, self._task = model, task_of(schema)
        self._encode = InputEncoder(self.schema)
        self._far_rows = np.zeros(len(schema.sources), np.int64)
        self._reminders = Reminders(log)
        self._suspects = Suspects(self.schema) if check else None
        front_end = schema.front_end
        self._stream = Stream(front_end, len(schema.features)) if front_end else None
        self._alarms = Alarms(schema, self._matrix(), baseline) if baseline else None
        self.rows = 0
        """How many it has been given."""
        self._numbered = bool(front_end or schema.detector)
        more = ["suspect", *["causes"] * bool(schema.detector)] * check
        self.columns = (*["row"] * self._numbered, *self._task.columns, *more)
        """The keys of each answer, in order."""

    def predict(self, rows: Any) -> list[Answer]:
        """Answer an application's rows: lists, dicts, an array, a DataFrame, or a file's path.

        A file begins a new series. Other rows go on from those before.
        """
        answers = [answer for values in self._parts(rows) for answer in self.feed(values)]
        self.warn()
        return answers

    def feed_table(self, table: Table) -> Iterator[list[Answer]]:
        """Answer rows that the reader gave, a chunk at a time."""
        if self.schema.detector and not self._alarms:
            self._task.decode(np.zeros(0, np.float32))  # It says what is lacking.
        return map(self.feed, self._chunks(table))

    def feed(self, values: Floats) -> list[Answer]:
        """`values` has the schema's features, unscaled, categories by number. It is used up."""
        answers: list[Answer] = []
        for raw, rows in self._examples(values):
            suspects = self._suspects and self._suspects.names(self._suspects.marks(raw))
            x = self._inputs(raw)
            if self._alarms:
                own = self._alarms.answers(x, causes=bool(self._suspects))
            else:
                own = self._task.decode(self._outputs(x))
            if self._numbered:
                own = [{"row": row, **answer} for row, answer in zip(rows, own, strict=True)]
            for answer, names in zip(own, suspects or (), strict=False):
                answer["suspect"] = names
            answers += own
        return answers

    def outputs_for(self, table: Table) -> Floats:
        """What the model gives for each answer, before the task decodes it."""
        parts = [self._outputs(x) for x in self._all_inputs(self._chunks(table))]
        return np.concatenate([np.zeros((0, self._task.outputs), np.float32), *parts])

    def learn(self, rows: Any) -> Baseline:
        """Take these rows, in any form that `predict` takes, as this device's normal ones."""
        if not self.schema.detector:
            raise InputError(
                f"a baseline is for anomaly models, and this is for {self.schema.task}"
            )
        given, matrix = self.rows, self._matrix()
        self.reset()
        parts = list(self._all_inputs(self._parts(rows)))
        learner = Learner(self.schema, sum(map(len, parts)), matrix)
        for x in parts:
            learner.add(x)
        baseline = learner.baseline()
        self._alarms, self.rows = Alarms(self.schema, matrix, baseline), given
        self.reset()
        return baseline

    def reset(self) -> None:
        """The next row starts a new series."""
        for stage in (self._stream, self._alarms):
            if stage:
                stage.reset()

    def _parts(self, rows: Any) -> Iterable[Floats]:
        if isinstance(rows, str | os.PathLike):
            return self._chunks(table_to_answer(rows, self.schema, self.options))
        if hasattr(rows, "columns"):
            return self._chunks(table_to_answer(rows, self.schema, self.options), goes_on=True)
        return [values_of_rows(rows, self.schema, self._reminders)]

    def _chunks(self, table: Table, goes_on: bool = False) -> Iterator[Floats]:
        """The table's values as `feed` takes them. The warnings about them come last."""
        scaler, starts = Scaler(table, self.schema), self._series_starts(table, goes_on)
        for remark in (*remarks_on_markers(table, self.schema), *table.remarks):
            self._reminders.say(f"note: {remark.full}")

        def arranged() -> Iterator[Floats]:
            size = table.rows_a_part(() if self._stream else self.schema.input_shape)
            for start, stop in pairwise(sorted({0, *starts, len(table)})):
                if start in starts:
                    self.reset()
                    if self._stream and table.sound:
                        self._stream.lead_in(stop - start)
                for first in range(start, stop, size):
                    yield scaler.arranged(table.values(slice(first, min(first + size, stop))))
            self.warn()

        return arranged()

    def _series_starts(self, table: Table, goes_on: bool) -> set[int]:
        if not self._numbered or table.steps is None:
            return set()
        steps = table.steps[table.positions]
        if goes_on:
            steps[:1] = np.nan
        starts = self._stream.breaks(table, steps) if self._stream else np.isinf(steps).nonzero()[0]
        return set(starts.tolist())

    def _examples(self, values: Floats) -> Iterable[tuple[Floats, Sequence[int]]]:
        """The rows or their windows, with the numbers of the rows that complete them."""
        first, self.rows = self.rows + 1, self.rows + len(values)
        if not self._stream:
            return [(values, range(first, self.rows + 1))]
        return ((windows, (first + ends).tolist()) for windows, ends in self._stream.cut(values))

    def _all_inputs(self, parts: Iterable[Floats]) -> Iterator[Floats]:
        return (self._inputs(raw) for values in parts for raw, _ in self._examples(values))

    def _inputs(self, values: Floats) -> Floats:
        if self.schema.vocabulary:
            return values
        x = self._encode.scaled(values)
        if not self.schema.detector:  # To which such values are only anomalies.
            far = np.abs(x) > FAR_DEVIATIONS
            self._far_rows += far.any(axis=tuple(range(1, far.ndim - 1))).sum(axis=0)
        return self._encode.inputs(x)

    def _outputs(self, x: Floats) -> Floats:
        outputs = classify(self._model, x)
        return self._stream.smoothed(outputs) if self._stream else outputs

    def _matrix(self) -> Floats:
        return Anomaly(self.schema).matrix(partial(classify, self._model))

    def warn(self) -> None:
        """Name the columns that have been far outside the training data since the last time.

        A model is at its most confident on such rows, and wrong.
        """
        for text in self._alarms.cautions() if self._alarms else ():
            self._reminders.say(f"warning: {text}")
        noun = "window" if self._stream else "row"
        for place in np.flatnonzero(self._far_rows):
            feature = self.schema.sources[place]
            self._reminders.say(
                f"warning: in {plural(self._far_rows[place], noun)}, column "
                f"{self.schema.features[feature]!r} is over {FAR_DEVIATIONS:g} deviations from "
                f"the training data's mean of {self.schema.mean[feature]:.3g}, so do not trust "
                "those predictions; check its unit and decimal mark, or name a value that means "
                '"no reading" with --missing'
            )
            self._far_rows[place] = 0


def _with_given_markers(schema: Schema, options: DataOptions) -> Schema:
    """The model's markers are missing, however the rows look. Only --missing can change that."""
    if not options.missing or schema.vocabulary:
        return schema
    own, texts = schema.markers if options.finds_markers else (), schema.categorical
    both = zip(schema.features, own or repeat(()), strict=False)
    markers = (() if name in texts else (*values, *options.markers) for name, values in both)
    return replace(schema, markers=tuple(markers))
