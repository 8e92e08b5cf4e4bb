"""From a sensor's rows to a model's answers. Every command and the Python API come through here."""

import logging
import os
from collections.abc import Iterator
from itertools import repeat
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
from edgefed_common.layout import Floats
from edgefed_common.litert import classify
from edgefed_common.schema import Schema
from edgefed_common.suspects import Suspects
from edgefed_common.tasks import Answer, task_of
from edgefed_common.wording import plural

log = logging.getLogger(__name__)


class Predictor:
    """Takes one source's rows in order, in any number of calls, and gives the same answers.

    Rows pass three stages: `inputs` makes the model's inputs of them, `outputs` runs the model,
    and the task decodes what that gives.
    """

    def __init__(
        self,
        model: bytes,
        schema: Schema,
        options: DataOptions = DEFAULT_OPTIONS,
        *,
        check: bool = False,
    ) -> None:
        """With `check`, each answer has `suspect`, a list of features."""
        self.schema, self.options = _with_given_markers(schema, options), options
        self._model, self._task = model, task_of(schema)
        self._encode = InputEncoder(self.schema)
        self._far_rows = np.zeros(schema.input_shape[-1], np.int64)
        self._reminders = Reminders(log)
        self._suspects = Suspects(self.schema) if check else None
        self.columns = (*self._task.columns, *["suspect"] * check)
        """The keys of each answer, in order."""

    def predict(self, rows: Any) -> list[Answer]:
        """Answer an application's rows: lists, dicts, an array, a DataFrame, or a file's path."""
        if hasattr(rows, "columns") or isinstance(rows, str | os.PathLike):
            table = table_to_answer(rows, self.schema, self.options)
            return [answer for answers in self.feed_table(table) for answer in answers]
        answers = self.feed(values_of_rows(rows, self.schema, self._reminders))
        self.warn()
        return answers

    def feed_table(self, table: Table) -> Iterator[list[Answer]]:
        """Answer rows that the reader gave, a chunk at a time."""
        return map(self.feed, self.chunks(table))

    def feed(self, values: Floats) -> list[Answer]:
        """`values` has the schema's features, unscaled, categories by number. It is used up."""
        if self._suspects is None:
            return self._task.decode(self.outputs(self.inputs(values)))
        suspects = self._suspects.names(self._suspects.marks(values))
        answers = self._task.decode(self.outputs(self.inputs(values)))
        return [{**answer, "suspect": own} for answer, own in zip(answers, suspects, strict=True)]

    def chunks(self, table: Table) -> Iterator[Floats]:
        """The table's values as `feed` takes them. The warnings about them come last."""
        scaler = Scaler(table, self.schema)
        for remark in (*remarks_on_markers(table, self.schema), *table.remarks):
            self._reminders.say(f"note: {remark.full}")

        def arranged() -> Iterator[Floats]:
            for part in table.parts(self.schema.input_shape):
                yield scaler.arranged(table.values(part))
            self.warn()

        return arranged()

    def inputs(self, values: Floats) -> Floats:
        if self.schema.vocabulary:
            return values
        x = self._encode(values)
        far = np.abs(x) > FAR_DEVIATIONS
        self._far_rows += far.any(axis=tuple(range(1, far.ndim - 1))).sum(axis=0)
        return x

    def outputs(self, x: Floats) -> Floats:
        return classify(self._model, x)

    def warn(self) -> None:
        """Name the columns that have been far outside the training data since the last time.

        A model is at its most confident on such rows, and wrong.
        """
        for place in np.flatnonzero(self._far_rows):
            feature = self.schema.sources[place]
            self._reminders.say(
                f"warning: in {plural(self._far_rows[place], 'row')}, column "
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
