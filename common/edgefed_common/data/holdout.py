"""Which of a device's rows are trained on, and which are held out to score the model.

No rule here takes a seed, and under each a row that is trained on stays so as its file grows.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.blocks import Stretches, in_block
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions, Holdout
from edgefed_common.data.remarks import remark_of
from edgefed_common.data.series import Indices, Runs, spaced
from edgefed_common.data.survey import Survey, survey_of
from edgefed_common.data.table import Scaler, Table, renumbered, scaled_rows
from edgefed_common.engine import Rows
from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import Windowing
from edgefed_common.layout import Floats, Mask
from edgefed_common.schema import Schema
from edgefed_common.wording import plural, quoted

FAR_DEVIATIONS = 50.0
"""A value further than this from the mean would wreck a training step."""
_PIECE_WINDOWS = 2
"""A run is held out in pieces of this many windows' length."""
_PROBES = 16


class LocalData:
    """One device's rows, or the windows of them, for one training session."""

    def __init__(self, table: Table, options: DataOptions, windowing: Windowing | None) -> None:
        self.table, self._options, self._windowing = table, options, windowing
        self._survey: Survey | None = None
        self._training_rows: dict[Schema, Rows] = {}
        self._held_out_rows: dict[Schema, Rows] = {}
        self._others: dict[Windowing | None, LocalData] = {}

    def windowed(self, windowing: Windowing | None) -> "LocalData":
        if windowing == self._windowing:
            return self
        if windowing not in self._others:
            self._others = {windowing: LocalData(self.table, self._options, windowing)}
        return self._others[windowing]

    @cached_property
    def _sides(self) -> tuple[Table, Table]:
        table, options = self.table, self._options
        if self._windowing:
            return _split_windows(table, options, self._windowing)
        if not (kept := table.has_target()).any():
            raise InputError(f"{table.name} has no number to predict in {table.label!r}")
        held = _held_rows(table, options)
        held[kept.argmax()] = False  # Even a device with one row has something to train on.
        return table.subset(~held & kept), table.subset(held & kept)

    @property
    def _training(self) -> Table:
        return self._sides[0]

    @property
    def held_out_table(self) -> Table:
        return self._sides[1]

    def survey(self) -> Survey:
        if self._survey is None:
            in_blocks = holdout_rule(self.table, self._options) != "random" or self._windowing
            self._survey = survey_of(self._training, len(self.held_out_table), bool(in_blocks))
        return self._survey

    def training(self, schema: Schema) -> Rows:
        if schema not in self._training_rows:
            # To a detector, a wild value is the evidence.
            limited = _TrainingScaler(self._training, schema, self.survey())
            scaler = Scaler(self._training, schema) if schema.detector else limited
            self._training_rows = {schema: scaled_rows(self._training, schema, scaler)}
        return self._training_rows[schema]

    def held_out(self, schema: Schema) -> Rows:
        if schema not in self._held_out_rows:
            self._held_out_rows = {schema: self.held_out_table.rows(schema)}
        return self._held_out_rows[schema]

    def earlier(self, schema: Schema) -> Rows | None:
        """The rows that a task needs to have seen before it is scored on the held-out ones."""
        return self.training(schema) if schema.detector else None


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
        x = self.arranged(values)
        if self._vocabulary:
            return x
        x = self._encode.scaled(x)
        np.clip(x, -self._bound, self._bound, out=x, where=np.isfinite(x))
        x = self._encode.inputs(x)
        return np.clip(x, -FAR_DEVIATIONS, FAR_DEVIATIONS, out=x)  # A window's features too


def holdout_rule(table: Table, options: DataOptions) -> Holdout:
    if table.task == "anomaly":
        return "tail"  # A baseline comes before the rows that it judges.
    return options.holdout or ("blocks" if table.timed else "random")


def hold_out(table: Table, options: DataOptions = DEFAULT_OPTIONS) -> LocalData:
    return LocalData(table, options, None)


def _held_rows(table: Table, options: DataOptions) -> Mask:
    rule, share = holdout_rule(table, options), options.holdout_share
    held = np.zeros(len(table), np.bool_)
    if options.baseline_rows and table.task == "anomaly":
        held[options.baseline_rows :] = True
    elif rule == "tail":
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
    return held


def usable_runs(table: Table, options: DataOptions, windowing: Windowing) -> Runs:
    """Raises InputError if they hold no window."""
    runs = table.runs(windowing.window, options.sample_rate or 0.0)
    if len(table.windows(runs, windowing)):
        return runs
    if not len(runs.starts):
        raise InputError(f"{table.name}: {'; '.join(runs.passed_over())}, as --sample-rate says")
    if (longest := int(runs.lengths.max())) >= windowing.window:
        raise InputError(
            f"no window of {table.name} ends in a row with a number in {table.label!r}"
        )
    raise InputError(
        f"--window {windowing.window} is longer than every series in {table.name}: the longest "
        f"has {plural(longest, 'row')} before a new file, series or class, or a gap or a step "
        "back in time"
    )


def _split_windows(table: Table, options: DataOptions, windowing: Windowing) -> tuple[Table, Table]:
    """Rows are held out before they are cut, so no two windows of the two sides share a row."""
    runs = usable_runs(table, options, windowing)
    if holdout_rule(table, options) == "tail":
        cut = len(table) - np.count_nonzero(_held_rows(table, options))
        starts = np.concatenate([runs.starts, runs.starts.clip(min=cut)])
        stops = np.concatenate([runs.stops.clip(max=cut), runs.stops])
        starts, stops = starts[starts < stops], stops[starts < stops]
        held = starts >= cut
    else:
        starts, stops, held = _pieces(table, runs, windowing.window, options.holdout_share)
    training, held_out = (
        table.windows(replace(runs, starts=starts[side], stops=stops[side]), windowing)
        for side in (~held, held)
    )
    if not len(training):
        training, held_out = table.windows(runs, windowing), training
    lost = [name for name, rows in table.class_counts.items() if rows]
    if lost := [name for name in lost if not training.class_counts.get(name)]:
        text = f"no window of {windowing.window} rows to train on fits in a run of {quoted(lost)}"
        training = replace(training, remarks=(remark_of(text), *training.remarks))
    return training, held_out


def _pieces(table: Table, runs: Runs, window: int, share: float) -> tuple[Indices, Indices, Mask]:
    """The runs' parts, and which are held out: with the usual share, every tenth piece of a run."""
    size = _PIECE_WINDOWS * window
    counts = -(-runs.lengths // size)
    starts, numbers = spaced(runs.starts, counts, size), spaced(0 * counts, counts, 1)
    stops = np.minimum(starts + size, np.repeat(runs.stops, counts))
    held = (np.repeat(_run_lots(table, runs, window), counts) + numbers * share) % 1 < share
    # Neighbours on one side are one run again.
    first = np.flatnonzero((numbers == 0) | (held != np.roll(held, 1)))
    return starts[first], stops[np.append(first[1:], 0) - 1], held[first]


def _run_lots(table: Table, runs: Runs, window: int) -> NDArray[Any]:
    """From rows spread over each run's first window, which may well begin in silence."""
    offsets = np.minimum(np.arange(_PROBES) * window // _PROBES, runs.lengths[:, None] - 1)
    lots = np.zeros(len(offsets))
    for probe, rows in enumerate((runs.starts[:, None] + offsets).T):
        values = renumbered(table.values(rows), table.codes())
        lots += _lots(values, np.full(len(rows), probe))
    return lots % 1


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
