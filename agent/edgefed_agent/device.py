"""A device's answers to the server's requests. They depend on the request and the data alone.

A time budget is the exception, so its reply says how many steps were taken.
"""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import msgspec
import numpy as np

from edgefed_agent import bench
from edgefed_agent.attachments import Attachments, StoredAttachments
from edgefed_agent.engines import Engines
from edgefed_agent.meters import Meter
from edgefed_agent.newest_rows import TrainedOn, newest_rows
from edgefed_agent.secure_sums import SecureSums
from edgefed_common import messages, moving_statistics
from edgefed_common.data import LocalData, Survey
from edgefed_common.engine import Engine, Instructions, Rows
from edgefed_common.errors import EdgefedError
from edgefed_common.input_statistics import statistics_of
from edgefed_common.layout import Floats
from edgefed_common.litert import tensor_ranges
from edgefed_common.packing import pack_update, training_mask, unpack_weights
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.secure.summands import decline_on_another_scale
from edgefed_common.task_names import TaskName
from edgefed_common.tasks import Outputs, task_of
from edgefed_common.tasks.anomaly import Anomaly
from edgefed_common.tasks.baseline import Baseline, Watch
from edgefed_common.tensors import Tensor
from edgefed_common.workload import Workload


class Keeper(Protocol):
    """Where a device keeps models. All of them are float32 files."""

    def keep_result(
        self, tflite: bytes, schema: Schema, dataset: str | None, data: LocalData
    ) -> None:
        """Receives the model at the end of a training session, and the data that it had."""

    def baseline(self, tflite: bytes) -> Baseline:
        """This device's, for a live anomaly model. Raises EdgefedError if it has none."""

    def trained_on(self, tflite: bytes) -> TrainedOn | None: ...

    def keep_live(self, model: messages.Published) -> None: ...

    def live(self) -> dict[str, str]:
        """Each live model's identity, by name."""


@dataclass
class Device:
    name: str
    open_data: Callable[[str, str | None, TaskName], LocalData]
    """Gives the data for a training session, a data set's name and a task, at every request."""
    engines: Engines = field(default_factory=Engines)
    attachments: Attachments | StoredAttachments = field(default_factory=Attachments)
    meter: Meter = field(default_factory=Meter)
    min_rows: int = 1
    """Statistics of very few rows give those rows away, so a device with fewer reports nothing."""
    objection: Callable[[], str | None] = lambda: None
    """Gives the reason, such as heat, to sit this round out."""
    cancelled: Callable[[], bool] = bool
    keeper: Keeper | None = None
    clock: Callable[[], float] = time.monotonic
    """What a time budget is counted on."""
    sums: SecureSums = field(default_factory=SecureSums)
    only_sums: Callable[[], bool] = bool
    """Whether it gives none of its own figures."""
    room_mb: Callable[[], float | None] = lambda: None
    """Gives the most memory that it may take, if that is known."""

    def answer(self, request: messages.Request) -> messages.Reply:
        if isinstance(request, messages.ModelsRequest):
            return self._models(request)
        if isinstance(request, messages.StepRequest):
            return self.sums.answer(request, self._own_answer, self.meter)
        if not isinstance(request, messages.OutlineRequest) and self.only_sums():
            raise EdgefedError("it requires --secure-aggregation, and gives no figures of its own")
        return self._own_answer(request)

    def _own_answer(self, request: messages.Request) -> messages.Reply:
        data = self.open_data(request.session, request.dataset, request.task)
        data = data.windowed(request.windowing)
        if data.survey().rows < self.min_rows:
            rows = "windows" if request.windowing else "rows"
            raise EdgefedError(f"it has fewer than {self.min_rows} {rows}, too few to report on")
        if isinstance(request, messages.CalibrateRequest | messages.ScoreRequest):
            self.engines.make_room()
        match request:
            case messages.TrainRequest():
                return self._train(request, data)
            case messages.EvaluateRequest():
                schema, engine, _, weights = self._load(request)
                return self._score(partial(engine.log_probabilities, weights), schema, data)
            case messages.MeasureRequest():
                schema, engine, plan, weights = self._load(request)
                statistics = moving_statistics.measure(engine, plan, weights, data.training(schema))
                return messages.MeasureReply(Tensor.of(statistics))
            case messages.StatisticsRequest():
                usage, schema = self.meter.start(), self._schema(request)
                statistics = statistics_of(request.kind, schema, data.training(schema))
                return messages.StatisticsReply(Tensor.of(statistics), usage())
            case messages.CalibrateRequest():
                schema = self._schema(request)
                x = task_of(schema).calibration_rows(data.training(schema))
                return messages.CalibrateReply(tensor_ranges(request.model, x))
            case messages.ScoreRequest():
                schema = self._schema(request)
                if request.keep and self.keeper:
                    self.keeper.keep_result(request.model, schema, request.dataset, data)
                return self._score(task_of(schema).of_file(request.model), schema, data)
            case messages.ReviewRequest():
                return self._review(request, data)
            case messages.BenchRequest():
                return self._bench(request, data)
            case messages.SurveyRequest():
                return self._survey(data.survey())
            case messages.OutlineRequest():
                if request.fit:
                    decline_on_another_scale(data.survey(), request.fit)
                return self._survey(data.survey().outline())
        raise EdgefedError(f"it cannot answer {request.message_type}")

    def _survey(self, survey: Survey) -> messages.SurveyReply:
        engine, abilities = self.engines.name, messages.ABILITIES
        return messages.SurveyReply(self.name, engine, survey, abilities, self.room_mb())

    def _train(self, request: messages.TrainRequest, data: LocalData) -> messages.TrainReply:
        if reason := self.objection():
            raise EdgefedError(reason)
        usage, budget = self.meter.start(), _Budget(request, self.clock)
        schema, engine, plan, weights = self._load(request)
        rows = data.training(schema)
        loss_before = None
        if request.wants_loss_before:
            model = partial(engine.log_probabilities, weights)
            loss_before = task_of(schema).tally(model, rows).loss / max(len(rows), 1)
        mask = training_mask(weights, plan.layout) if request.masked else None
        instructions = _with_own_seed(request.instructions, rows)
        trained, loss = engine.train(
            weights, rows, instructions, mask, self.cancelled, budget.spent
        )
        update = pack_update(trained - weights, request.encoding, mask)
        return messages.TrainReply(update, len(rows), loss, usage(), loss_before, budget.steps)

    def _score(self, model: Outputs, schema: Schema, data: LocalData) -> messages.ScoreReply:
        usage = self.meter.start()
        tally = task_of(schema).tally(model, data.held_out(schema), data.earlier(schema))
        return messages.ScoreReply.of(tally, usage())

    def _review(self, request: messages.ReviewRequest, data: LocalData) -> messages.ReviewReply:
        schema = self._schema(request)
        then = self.keeper.trained_on(request.model) if self.keeper else None
        if then and then.dataset != request.dataset:
            then = None
        newest = newest_rows(data, then, request.rows, self.min_rows, request.windowing)
        usage, task, rows = self.meter.start(), task_of(schema), newest.scored.rows(schema)
        model = task.of_file(request.model)
        if isinstance(task, Anomaly) and self.keeper:
            watch = Watch(self.keeper.baseline(request.model), schema, task.matrix(model))
            tally = task.watched(watch, rows)
        else:
            tally = task.tally(model, rows)
        score = messages.ScoreReply.of(tally, usage())
        return messages.ReviewReply(score, newest.survey, then.survey if then else None, newest.new)

    def _models(self, request: messages.ModelsRequest) -> messages.ModelsReply:
        if self.keeper is None:
            raise EdgefedError("it keeps no models")
        if isinstance(request, messages.KeepRequest):
            self.keeper.keep_live(request.model)
        return messages.ModelsReply(messages.ABILITIES, self.keeper.live())

    def _bench(self, request: messages.BenchRequest, data: LocalData) -> messages.BenchReply:
        if reason := self.objection():
            raise EdgefedError(reason)
        schema, plan, keras = self._attached(request)
        weights = unpack_weights(request.weights, Plan.from_bytes(plan).layout)
        workload = Workload("", plan, request.phases, keras, weights.tobytes())
        rows = data.training(schema)
        return bench.measure(
            workload, rows, self.engines, self.meter, request.seconds, self.cancelled
        )

    def _schema(self, request: messages.FileRequest | messages.StatisticsRequest) -> Schema:
        (schema,) = self.attachments.get([request.schema], request.attachments)
        return msgspec.msgpack.decode(schema, type=Schema)

    def _load(self, request: messages.WeightsRequest) -> tuple[Schema, Engine, Plan, Floats]:
        schema, plan, keras = self._attached(request)
        engine, parsed = self.engines.load(plan, keras)
        return schema, engine, parsed, unpack_weights(request.weights, parsed.layout)

    def _attached(self, request: messages.WeightsRequest) -> tuple[Schema, bytes, bytes]:
        """The schema, the plan and the .keras file, which is empty unless the engine needs it."""
        digests = [request.schema, request.plan]
        if self.engines.name == "keras":
            digests.append(request.keras)
        schema, plan, *keras = self.attachments.get(digests, request.attachments)
        return msgspec.msgpack.decode(schema, type=Schema), plan, b"".join(keras)


class _Budget:
    """Says when a round's training has gone on for long enough."""

    def __init__(self, request: messages.TrainRequest, clock: Callable[[], float]) -> None:
        self.steps: int | None = None
        self._request, self._clock, self._started = request, clock, clock()

    def spent(self, steps: int) -> bool:
        if self._request.budget_s is None:
            return False
        self.steps = steps
        if self._request.steps is not None:
            return steps >= self._request.steps
        return self._clock() - self._started >= self._request.budget_s


def _with_own_seed(instructions: Instructions, rows: Rows) -> Instructions:
    """Mix the round's seed with the device's rows, so that each device shuffles differently.

    With one order for all, files sorted by class give every device the same run of classes, and
    that noise does not average out. The rows serve rather than the name, which users choose.
    """
    first_rows, _ = rows.take(np.arange(min(len(rows), 8)))
    seed = zlib.crc32(first_rows.tobytes(), instructions.seed)
    return msgspec.structs.replace(instructions, seed=seed)
