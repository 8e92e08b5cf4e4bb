"""The models that a device holds, and what it remembers of the rows that they were trained on."""

import logging
from contextlib import suppress

import msgspec

from edgefed_agent.data_sets import DataSets
from edgefed_agent.newest_rows import TrainedOn
from edgefed_agent.state import AgentState
from edgefed_common.data import LocalData
from edgefed_common.errors import EdgefedError
from edgefed_common.files import write_atomically
from edgefed_common.messages import Published, digest
from edgefed_common.schema import Schema
from edgefed_common.stored import read_json, to_sealed_json
from edgefed_common.tasks.anomaly import baseline_of
from edgefed_common.tasks.baseline import Baseline, input_keys

log = logging.getLogger(__name__)

_RECORD_FORMAT = 1
_RECORDS_KEPT = 20


class _Record(msgspec.Struct, frozen=True):
    format: int
    rows: TrainedOn


class Holdings:
    """Fits the device's `Keeper`."""

    def __init__(self, state: AgentState) -> None:
        self._state = state

    def keep_result(
        self, tflite: bytes, schema: Schema, dataset: str | None, data: LocalData
    ) -> None:
        """A full card costs the device its copy of the model, and not the fleet its score."""
        try:
            if schema.detector:
                self._keep_baseline(tflite, baseline_of(tflite, schema, data.training(schema)))
            self._state.keep_model(tflite, schema)
            log.info("kept the new model for `edgefed-agent predict`")
            self._remember(tflite, TrainedOn.of(dataset, data))
        except OSError as error:
            log.warning("cannot keep the new model in %s: %s", self._state.folder, error.strerror)

    def baseline(self, tflite: bytes) -> Baseline:
        published = self._state.published
        for model in published.whole():
            if model.tflite == tflite:
                return published.baseline(model.name).read()
        raise EdgefedError("it has not received the live model yet")

    def trained_on(self, tflite: bytes) -> TrainedOn | None:
        with suppress(EdgefedError, OSError):
            path = self._state.trained / f"{digest(tflite)}.json"
            return read_json(path, _Record, _RECORD_FORMAT).rows
        return None

    def live(self) -> dict[str, str]:
        return {model.name: model.identity for model in self._state.published.whole()}

    def keep_live(self, model: Published) -> None:
        """The last training session's model stays in its family, however long ago it was live."""
        state = self._state
        with suppress(EdgefedError, OSError):
            last = digest(state.model().tflite)
            if last in state.published.read(model.name).family and last not in model.family:
                model = msgspec.structs.replace(model, family=(*model.family, last))
        state.open_to_applications()
        if model.schema.detector and self._lacks_baseline(model):
            self._learn(model)
        state.published.keep(model)
        log.info("%s is now at version %d", model.name, model.version)

    def _lacks_baseline(self, model: Published) -> bool:
        """A damaged one is not replaced in silence."""
        file = self._state.published.baseline(model.name)
        try:
            return set(file.read().keys).isdisjoint(input_keys(model.schema))
        except EdgefedError:
            return not file.path.exists()

    def _learn(self, model: Published) -> None:
        """From the data set that trained the model here, or else from the device's usual one."""
        then, schema = self.trained_on(model.tflite), model.schema
        try:
            data = DataSets(self._state).open(
                model.identity, then.dataset if then else None, schema.task
            )
            rows = data.windowed(schema.front_end and schema.front_end.windowing).training(schema)
            baseline = baseline_of(model.tflite, schema, rows)
        except EdgefedError as error:
            log.warning("%s has no baseline yet (%s); see `edgefed-agent learn`", model.name, error)
        else:
            self._state.published.baseline(model.name).write(baseline)
            log.info(
                "learnt the baseline of %s from %d of this device's rows", model.name, len(rows)
            )

    def _keep_baseline(self, tflite: bytes, baseline: Baseline) -> None:
        """A model can be published before its training session's end has reached the device."""
        self._state.baseline.write(baseline)
        for model in self._state.published.whole():
            if model.tflite == tflite and self._lacks_baseline(model):
                self._state.published.baseline(model.name).write(baseline)

    def _remember(self, tflite: bytes, rows: TrainedOn) -> None:
        folder = self._state.trained
        folder.mkdir(mode=0o700, exist_ok=True)
        live = {digest(model.tflite) for model in self._state.published.whole()}
        others = [path for path in folder.iterdir() if path.stem not in live]
        for path in sorted(others, key=lambda path: -path.stat().st_mtime_ns)[_RECORDS_KEPT:]:
            path.unlink()
        content = to_sealed_json(_Record(_RECORD_FORMAT, rows))
        write_atomically(folder / f"{digest(tflite)}.json", content, private=True)
