"""The labelled rows that the server itself may have: a test file, and public data."""

from dataclasses import dataclass
from functools import partial

from edgefed_common.data import Table
from edgefed_common.engine import Rows
from edgefed_common.layout import Floats
from edgefed_common.litert import LiteRtEngine
from edgefed_common.plan import Plan
from edgefed_common.scoring import exported, score_rows
from edgefed_server.records import Score
from edgefed_server.scores import score
from edgefed_server.training.checkpoint import Setup
from edgefed_server.training.host import Host
from edgefed_server.training.preparing import read_server_file


@dataclass(frozen=True)
class ServerRows:
    public: Table | None
    test: Rows | None
    """What `server_*` and `test_accuracy` are measured on."""
    engine: LiteRtEngine | None
    classes: int

    @classmethod
    def open(cls, host: Host, setup: Setup, plan: Plan) -> "ServerRows":
        settings, options = setup.settings, setup.options
        public = read_server_file(settings.public_data, options) if settings.public_data else None
        table = host.simulation.set_aside if host.simulation else public
        if settings.test_data:
            table = read_server_file(settings.test_data, options)
        test = None if table is None else table.rows(setup.schema)
        if not test:
            return cls(public, None, None, len(setup.schema.classes))
        return cls(public, test, LiteRtEngine(plan), len(setup.schema.classes))

    def score_weights(self, model: Floats) -> Score | None:
        if self.test is None or self.engine is None:
            return None
        outputs = partial(self.engine.log_probabilities, model)
        return score(*score_rows(outputs, self.test, self.classes))

    def score_file(self, tflite: bytes) -> Score | None:
        if self.test is None:
            return None
        return score(*score_rows(exported(tflite), self.test, self.classes))
