"""Noticing rows unlike a device's normal ones, with no labels.

The model is one matrix, which whitens the fleet's standardised rows. Each device standardises by
a baseline of its own: see baseline.py. Labels, where there are any, only score the result.
"""

import math
from dataclasses import replace

import numpy as np

from edgefed_common.engine import Rows, Targets, calibration_rows, chunks
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.tasks.baseline import LEAST_ROWS, Baseline, Watch, learn
from edgefed_common.tasks.measures import FALSE_ALARMS, Figure, Score
from edgefed_common.tasks.task import Answer, Outputs, Tally, cells_of, check_tally, confusion_of
from edgefed_common.wording import plural

NORMAL, FAULTY, UNLABELLED = range(3)
_SHAPE = (3, 2)
_PROBE_SIZES = (2.0, 4.0, 8.0, 16.0)
"""A probe is a normal row in which one input has just stepped by so many of its own deviations."""
_CLEAR_LEAD = 0.05
_ENOUGH_ROWS = 30
_STALE = 0.5
_TAINTED = 0.01


class Anomaly:
    """Fits `Task`."""

    loss = "huber"
    columns: tuple[str, ...] = ("score", "anomaly")
    guess_loss = 0.5
    measure = FALSE_ALARMS
    quantized = False
    aim = "no labels to learn from"
    kinds = (("normal", "faulty", "unlabelled"), ("no alarm", "alarm"))
    sum_bounds = dict.fromkeys(("probes_caught", "events", "events_caught", "tainted"), (0.0, 1.0))
    """Each row adds to the last the share of its baseline's rows that are labelled as faulty."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        (self.outputs,) = schema.input_shape

    def of_file(self, tflite: bytes) -> Outputs:
        from edgefed_common.litert import classify  # Reading a score needs no runtime.

        return lambda x: classify(tflite, x)

    def calibration_rows(self, rows: Rows) -> Floats:
        return calibration_rows(rows)

    def matrix(self, model: Outputs) -> Floats:
        return model(np.eye(self.outputs, dtype=np.float32))

    def tally(self, model: Outputs, rows: Rows, earlier: Rows | None = None) -> Tally:
        """The earlier rows give the baseline."""
        if earlier is None or len(earlier) < LEAST_ROWS:
            return Tally()
        matrix = self.matrix(model)
        watch = Watch(learn(self._schema, earlier, matrix), self._schema, matrix)
        watch.standardised(earlier.take(np.arange(len(earlier))[-watch.span :])[0])
        tally = self.watched(watch, rows)
        faulty = sum(int((flags == FAULTY).sum()) for _, flags in chunks(earlier))
        return tally + Tally(sums={"tainted": tally.rows * faulty / len(earlier)})

    def watched(self, watch: Watch, rows: Rows) -> Tally:
        """The loss is half the share of normal rows that alarm, and half that of missed probes."""
        tally, random, events = Tally(), np.random.default_rng(0), _Events()
        for x, flags in chunks(rows):
            z, normal = watch.standardised(x), flags != FAULTY
            alarms = watch.scores(z) > 1
            caught = watch.scores(_probes(z[normal], watch, random)) > 1
            loss = float(alarms[normal].sum() + (~caught).sum()) / 2
            kinds = np.nan_to_num(flags, nan=UNLABELLED)
            sums = {"probes_caught": float(caught.sum()), **events.count(flags, alarms)}
            tally += Tally(len(x), loss, loss, cells_of(kinds, alarms), sums)
        return tally

    def checked(self, tally: Tally) -> Tally:
        check_tally(tally, _SHAPE, self.sum_bounds)
        for part, whole in (("probes_caught", _normal(tally)), ("events_caught", _events(tally))):
            if tally.sums.get(part, 0) > 1.001 * whole:
                raise ValueError("it claims to have caught more than there was")
        loss = (_false_alarms(tally) + _normal(tally) - tally.sums.get("probes_caught", 0)) / 2
        return replace(tally, loss=loss, bounded_loss=loss)

    def headline(self, tally: Tally) -> float:
        """The balanced accuracy between normal rows and probes."""
        return 1 - tally.loss / normal if (normal := _normal(tally)) else 0.5

    def leading(self, tally: Tally) -> Figure | None:
        normal = _normal(tally)
        return Figure(FALSE_ALARMS, _false_alarms(tally) / normal) if normal else None

    def score(self, tally: Tally) -> Score:
        """Every row counts for itself: catching one row of an event earns none of its others."""
        cells, normal, events = tally.cells, _normal(tally), _events(tally)
        (quiet, false), (missed, caught) = (
            [cells.get((kind, alarm), 0) for alarm in (0, 1)] for kind in (NORMAL, FAULTY)
        )
        faulty = missed + caught
        return Score(
            rows=round(tally.rows),
            loss=tally.loss / tally.rows,
            confusion=confusion_of(tally, _SHAPE),
            false_alarms=_false_alarms(tally) / normal if normal else None,
            probes_caught=tally.sums.get("probes_caught", 0) / normal if normal else None,
            f1=2 * caught / (faulty + caught + false) if faulty else None,
            always_f1=2 * faulty / (2 * faulty + quiet + false) if faulty else None,
            missed_alarms=missed / faulty if faulty else None,
            events=round(events) if events else None,
            events_caught=tally.sums.get("events_caught", 0) / events if events else None,
        )

    def no_better_than_guessing(self, tally: Tally) -> str | None:
        if not (normal := _normal(tally)):
            return "every row that scores it is labelled as faulty"
        alarms, caught = _false_alarms(tally) / normal, tally.sums.get("probes_caught", 0) / normal
        if caught - alarms > max(_CLEAR_LEAD, math.sqrt(caught * (1 - caught) / normal)):
            return None
        return (
            f"it alarms on {alarms:.1%} of {plural(round(normal), 'row')} that count as normal, "
            f"and on {caught:.1%} of the same rows with a fault added"
        )

    def cautions(self, tally: Tally) -> list[str]:
        found = []
        if (normal := _normal(tally)) and _false_alarms(tally) > _STALE * normal:
            found.append(
                "most of the newest rows alarm, so the baseline is stale or the machine is "
                "faulty; if it is sound, learn again from newer rows"
            )
        if tally.rows and tally.mean("tainted") > _TAINTED:
            found.append(
                "some rows that were learnt as normal are labelled as faulty; --baseline-rows N "
                "learns from the first N alone"
            )
        return found

    def too_little(self, tally: Tally) -> str | None:
        return f"only {plural(round(tally.rows), 'row')}" if tally.rows < _ENOUGH_ROWS else None

    def int8_loss(self, floats: Score, int8: Score) -> tuple[str, bool] | None:
        return None

    def contradiction(self, tally: Tally, others: Tally) -> str | None:
        return None  # Each device is measured against itself.

    def unique_part(self, tally: Tally, others: Tally) -> Tally:
        return Tally()

    def decode(self, outputs: Floats) -> list[Answer]:
        raise InputError(
            "an anomaly model compares rows with this device's normal ones; give those with "
            "--baseline FILE"
        )


def baseline_of(tflite: bytes, schema: Schema, rows: Rows) -> Baseline:
    task = Anomaly(schema)
    return learn(schema, rows, task.matrix(task.of_file(tflite)))


class _Events:
    """Counts the runs of faulty rows, and those with an alarm, over chunks that come in order."""

    def __init__(self) -> None:
        self._faulty, self._begun, self._last_caught = False, 0, 0

    def count(self, flags: Targets, alarms: Targets) -> dict[str, float]:
        faulty = flags == FAULTY
        starts = faulty & ~np.append(self._faulty, faulty[:-1])
        numbers = self._begun + np.cumsum(starts)
        caught = np.unique(numbers[faulty & alarms & (numbers > self._last_caught)])
        self._faulty, self._begun = bool(faulty[-1]), int(numbers[-1])
        self._last_caught = int(caught.max(initial=self._last_caught))
        return {"events": float(starts.sum()), "events_caught": float(len(caught))}


def _probes(z: Floats, watch: Watch, random: np.random.Generator) -> Floats:
    """Their sizes are the device's own, so any two models get the same."""
    probes, inputs = z.copy(), np.flatnonzero(watch.spread * ~watch.unwatched)
    if len(inputs):
        chosen = random.choice(inputs, len(z))
        steps = random.choice(_PROBE_SIZES, len(z)) * random.choice((-1, 1), len(z))
        units = watch.spread / watch.deviation / np.where(watch.drifting, watch.span, 1)
        probes[np.arange(len(z)), chosen] += steps * units[chosen]
    return probes


def _normal(tally: Tally) -> float:
    """Rows without a label count as normal."""
    return sum(rows for (kind, _), rows in tally.cells.items() if kind != FAULTY)


def _false_alarms(tally: Tally) -> float:
    return sum(tally.cells.get((kind, 1), 0) for kind in (NORMAL, UNLABELLED))


def _events(tally: Tally) -> float:
    return tally.sums.get("events", 0)
