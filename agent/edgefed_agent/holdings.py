"""The models that a device holds, and what it remembers of the rows that they were trained on."""

import logging
from contextlib import suppress

import msgspec

from edgefed_agent.newest_rows import TrainedOn
from edgefed_agent.state import AgentState
from edgefed_common.errors import EdgefedError
from edgefed_common.files import write_atomically
from edgefed_common.messages import Published, digest
from edgefed_common.schema import Schema
from edgefed_common.stored import read_json, to_sealed_json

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

    def keep_result(self, tflite: bytes, schema: Schema, rows: TrainedOn) -> None:
        """A full card costs the device its copy of the model, and not the fleet its score."""
        try:
            self._state.keep_model(tflite, schema)
            log.info("kept the new model for `edgefed-agent predict`")
            self._remember(tflite, rows)
        except OSError as error:
            log.warning("cannot keep the new model in %s: %s", self._state.folder, error.strerror)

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
        state.published.keep(model)
        log.info("%s is now at version %d", model.name, model.version)

    def _remember(self, tflite: bytes, rows: TrainedOn) -> None:
        folder = self._state.trained
        folder.mkdir(mode=0o700, exist_ok=True)
        live = {digest(model.tflite) for model in self._state.published.whole()}
        others = [path for path in folder.iterdir() if path.stem not in live]
        for path in sorted(others, key=lambda path: -path.stat().st_mtime_ns)[_RECORDS_KEPT:]:
            path.unlink()
        content = to_sealed_json(_Record(_RECORD_FORMAT, rows))
        write_atomically(folder / f"{digest(tflite)}.json", content, private=True)
