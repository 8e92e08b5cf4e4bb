"""Which of a device's rows are trained on, and which are held out to score the model.

No rule here takes a seed, and under each a row that is trained on stays so as its file grows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.blocks import Stretches, in_block
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions, Holdout
from edgefed_common.data.survey import Survey, survey_of
from edgefed_common.data.table import Scaler, Table, renumbered, scaled_rows
from edgefed_common.engine import Rows
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema

FAR_DEVIATIONS = 50.0
"""A value further than this from the mean would wreck a training step."""


class LocalData:
    """One device's rows for one training session."""

    def __init__(self, table: Table, held: NDArray[np.bool_], in_blocks: bool) -> None:
        self.table, self.held = table, held
        self._in_blocks = in_blocks
        self._training = table.subset(~held)
        self._held_out = table.subset(held)
        self._survey: Survey | None = None
        self._training_rows: dict[Schema, Rows] = {}
        self._held_out_rows: dict[Schema, Rows] = {}

    def survey(self) -> Survey:
        if self._survey is None:
            self._survey = survey_of(self._training, len(self._held_out), self._in_blocks)
        return self._survey

    def training(self, schema: Schema) -> Rows:
        if schema not in self._training_rows:
            scaler = _TrainingScaler(self._training, schema, self.survey())
            self._training_rows = {schema: scaled_rows(self._training, schema, scaler)}
        return self._training_rows[schema]

    def held_out(self, schema: Schema) -> Rows:
        if schema not in self._held_out_rows:
            self._held_out_rows = {schema: self._held_out.rows(schema)}
        return self._held_out_rows[schema]


class _TrainingScaler(Scaler):
    """Limits wild values, and reads a sensor that is stuck on one as missing."""

    def __init__(self, table: Table, schema: Schema, survey: Survey) -> None:
        super().__init__(table, schema)
        self._bound = np.full(len(self.columns), np.inf, np.float32)
        if not schema.vocabulary:
            figures = np.array([survey.mean, survey.variance, survey.present])
            mean, variance, present = figures[:, self.columns]
            far = np.abs(mean - schema.mean) > FAR_DEVIATIONS * np.array(schema.scale)
            bound = np.where((far & (variance == 0)) | (present == 0), 0, FAR_DEVIATIONS)
            self._bound = bound[schema.sources].astype(np.float32)

    def __call__(self, values: Floats) -> Floats:
        x = super().__call__(values)
        np.clip(x, -self._bound, self._bound, out=x)
        return x


def holdout_rule(table: Table, options: DataOptions) -> Holdout:
    return options.holdout or ("blocks" if table.timed else "random")


def hold_out(table: Table, options: DataOptions = DEFAULT_OPTIONS) -> LocalData:
    rule, share = holdout_rule(table, options), options.holdout_share
    held = np.zeros(len(table), np.bool_)
    if rule == "tail":
        held[len(table) - round(len(table) * share) :] = True
    else:
        stretches, codes = Stretches(), table.codes()
        for part in table.parts():
            ordinals = (
                np.arange(part.start, part.stop)
                if table.ordinals is None
                else table.ordinals[table.positions[part]]
            )
            if rule == "random":
                held[part] = _lots(renumbered(table.values(part), codes), ordinals) < share
            elif table.places is None:
                places = stretches.places(ordinals, table.y[table.positions[part]])
                held[part] = in_block(places, share)
            else:
                held[part] = in_block(table.places[table.positions[part]], share)
    held[:1] = False  # Even a device with one row has something to train on.
    return LocalData(table, held, rule != "random")


def _lots(values: Floats, ordinals: NDArray[Any]) -> NDArray[Any]:
    """A number in [0, 1) for each row, from its values and its place in its file.

    Labels, missing cells and the columns' order have no say, so correcting a label or adding a
    sensor moves no row. The place keeps equal rows from all falling on one side.
    Markers count as the numbers that they are, and categories as they would without --categorical.
    """
    bits = (values + np.float32(0)).view(np.uint32).astype(np.uint64)  # -0.0 + 0 is 0.0
    cells = np.where(np.isnan(values), np.uint64(0), _mix(bits))
    sums = cells.reshape(len(values), -1).sum(axis=1, dtype=np.uint64)
    return _mix(sums + _mix(~ordinals.astype(np.uint64))).astype(np.float64) / 2.0**64


def _mix(z: NDArray[Any]) -> NDArray[Any]:
    """The finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    mixed: NDArray[np.uint64] = z ^ z >> np.uint64(31)
    return mixed
