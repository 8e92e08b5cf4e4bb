"""What a server asks of an agent, and the answers.

A request or a reply is one MessagePack body, whatever grid carries it. A change that an older
peer would misread needs a new `VERSION`; a new field with a default does not.
"""

import hashlib
import math
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from edgefed_common import input_statistics
from edgefed_common.data import Survey
from edgefed_common.engine import Instructions
from edgefed_common.front_end.spec import Windowing
from edgefed_common.schema import Schema
from edgefed_common.task_names import TaskName
from edgefed_common.tasks import Tally
from edgefed_common.tensors import Tensor, Tensors
from edgefed_common.toolchain import Ranges

VERSION = 1

MISSING_ATTACHMENTS = 100
"""The code of an error reply whose reason lists, with commas, the digests that the agent lacks."""
DECLINED = 101
"""The code of an error reply whose reason says why the agent cannot or will not answer."""
UNREACHABLE = 102
"""The code of an error reply that the grid makes for an agent that it cannot reach."""

NOT_FINITE = "its update is not finite"
LOSS_NOT_FINITE = "its loss is not finite"
SUMMED_BEFORE = "it has helped to unmask this sum before, with other devices or other figures"
"""Reasons that the server acts on."""

ABILITIES = (
    "measure",
    "markers",
    "categories",
    "budget",
    "models",
    "windows",
    "regression",
    "anomaly",
    "sums",
)
"""What this release's agents can do that those of 0.1.0 cannot. docs/formats.md explains each."""

DIGEST_LENGTH = 32
MODEL_NAME = r"\A[a-z0-9][a-z0-9_-]{0,31}\Z"

EngineName = Literal["litert", "keras"]
Encoding = Literal["float32", "float16", "int8"]
Phase = Literal["data", "forward", "loss", "backward", "optimizer"]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
ShortText = Annotated[str, Meta(max_length=128)]


def digest(attachment: bytes) -> str:
    """The name under which an agent caches a plan, a schema or a model file."""
    return hashlib.sha256(attachment).hexdigest()[:DIGEST_LENGTH]


class Request(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    message_type: ClassVar[str]

    version: int
    session: str
    """An agent reads its data anew for each training session."""
    dataset: str | None = None
    task: TaskName = "classification"
    windowing: Windowing | None = None
    """These two say how the agent reads its label, and cuts its rows."""
    attachments: tuple[bytes, ...] = ()
    """Sent only after the agent has said that it lacks them."""

    def header(self) -> dict[str, Any]:
        """What makes another request about the same rows."""
        names = set(Request.__struct_fields__) - {"attachments"}
        return {name: getattr(self, name) for name in names}

    def topic(self) -> object:
        """The same for requests whose answers are, so that two sums of them must not differ."""
        return self.message_type, self


class SurveyRequest(Request, frozen=True, kw_only=True):
    message_type = "query.survey"


class OutlineRequest(Request, frozen=True, kw_only=True):
    """The survey under secure aggregation: the names, and none of the figures."""

    message_type = "query.outline"

    fit: Schema | None = None
    """The device declines if its values are on another scale than this model's."""


class WeightsRequest(Request, frozen=True, kw_only=True):
    """`schema`, `plan` and `keras` are digests. Only the Keras engine asks for the last."""

    schema: str
    plan: str
    keras: str
    weights: Tensors


class TrainRequest(WeightsRequest, frozen=True, kw_only=True):
    message_type = "train"

    instructions: Instructions
    encoding: Encoding = "float32"
    masked: bool = False
    """The zeros in the kernels stay zero, and the update leaves them out."""
    wants_loss_before: bool = False
    budget_s: float | None = None
    """Stop between steps once this much time has gone."""
    steps: int | None = None
    """Stop after this many steps instead, as the device did when it first had this round."""

    def topic(self) -> object:
        return self.message_type, self.session, self.instructions.seed


class EvaluateRequest(WeightsRequest, frozen=True, kw_only=True):
    message_type = "evaluate"


class MeasureRequest(WeightsRequest, frozen=True, kw_only=True):
    """For batch normalisation's statistics, on the training rows."""

    message_type = "query.measure"


class StatisticsRequest(Request, frozen=True, kw_only=True):
    """For figures of the training rows as the model takes them."""

    message_type = "query.statistics"

    schema: str
    kind: input_statistics.Kind


class FileRequest(Request, frozen=True, kw_only=True):
    schema: str
    model: bytes
    """An exported `.tflite` file."""


class CalibrateRequest(FileRequest, frozen=True, kw_only=True):
    message_type = "query.calibrate"


class ScoreRequest(FileRequest, frozen=True, kw_only=True):
    message_type = "query.score"

    keep: bool = False
    """This is the training session's result: the agent keeps it for `predict`."""

    def topic(self) -> object:
        return self.message_type, self.session, self.schema, self.model


class ReviewRequest(FileRequest, frozen=True, kw_only=True):
    """How a live model does on the newest rows, and what those are like."""

    message_type = "query.review"

    rows: Annotated[int, Meta(ge=1)]
    """The most to look at."""


class Published(msgspec.Struct, frozen=True):
    """A model's live version. Agents store it by these fields' names."""

    name: Annotated[str, Meta(pattern=MODEL_NAME)]
    version: int
    identity: ShortText
    """It differs between any two versions, even of two servers."""
    schema: Schema
    tflite: bytes
    """The float32 file."""
    family: tuple[str, ...]
    """The digests of that file in this version and the earlier ones."""


class ModelsRequest(Request, frozen=True, kw_only=True):
    """Which live models the agent holds. It belongs to no training session, and needs no data."""

    message_type = "query.models"


class KeepRequest(ModelsRequest, frozen=True, kw_only=True):
    """The same, once the agent has stored this one."""

    message_type = "query.keep"

    model: Published


class BenchRequest(WeightsRequest, frozen=True, kw_only=True):
    message_type = "query.bench"

    phases: dict[str, bytes]
    """The training step, cut after each phase."""
    seconds: Annotated[float, Meta(gt=0, le=600)]
    """How long to train."""


class StepRequest(Request, frozen=True, kw_only=True):
    """One of the four steps of a secure sum."""

    sum: bytes
    """New for every attempt."""


class SumRequest(StepRequest, frozen=True, kw_only=True):
    """The device works out its answer to another request, keeps that, and gives its keys."""

    message_type = "query.sum"

    asked_type: str
    asked: bytes
    summand: bytes

    def purpose(self) -> bytes:
        parts = (self.sum, self.asked_type, self.asked, self.summand)
        return hashlib.sha256(msgspec.msgpack.encode(parts)).digest()


class TrainSumRequest(SumRequest, frozen=True, kw_only=True):
    message_type = "train.sum"


class SharesRequest(StepRequest, frozen=True, kw_only=True):
    message_type = "query.shares"

    keys: dict[str, bytes]
    """By name. From here on a device is known by its place among these."""


class MaskRequest(StepRequest, frozen=True, kw_only=True):
    message_type = "query.mask"

    letters: dict[int, bytes]


class UnmaskRequest(StepRequest, frozen=True, kw_only=True):
    message_type = "query.unmask"

    counted: tuple[int, ...]


SUMMABLE: tuple[type[Request], ...] = (
    SurveyRequest,
    TrainRequest,
    EvaluateRequest,
    MeasureRequest,
    StatisticsRequest,
    CalibrateRequest,
    ScoreRequest,
)
STEPS = (SumRequest, TrainSumRequest, SharesRequest, MaskRequest, UnmaskRequest)
REQUESTS: tuple[type[Request], ...] = (
    *SUMMABLE,
    *STEPS,
    OutlineRequest,
    ReviewRequest,
    ModelsRequest,
    KeepRequest,
    BenchRequest,
)


class Usage(msgspec.Struct, frozen=True, omit_defaults=True):
    """What one answer cost the device. None was not measured."""

    seconds: Amount
    cpu_seconds: Amount
    ram_mb: Amount
    energy_joules: Amount | None = None
    energy_estimated: bool = False
    temperature_c: Annotated[float, Meta(ge=-100, le=300)] | None = None


class SurveyReply(msgspec.Struct, frozen=True):
    name: ShortText
    """Used only where the grid does not itself know who is speaking."""
    engine: EngineName
    survey: Survey
    abilities: Annotated[tuple[ShortText, ...], Meta(max_length=100)] = ()
    room_mb: Amount | None = None
    """The most memory that the agent may take."""


class TrainReply(msgspec.Struct, frozen=True, omit_defaults=True):
    update: Tensors
    """The trained weights less those received."""
    rows: int
    loss: float
    usage: Usage
    loss_before: float | None = None
    steps: int | None = None
    """Those taken under a time budget."""


class ScoreReply(msgspec.Struct, frozen=True):
    """The answer to both evaluate and score, from the held-out rows."""

    loss: float
    confusion: list[tuple[int, int, int]]
    """True class, predicted class and count, for each count above 0."""
    usage: Usage
    bounded_loss: float | None = None
    sums: dict[ShortText, float] = {}
    """Those of a task without classes, whose confusion matrix is as its `kinds` say."""

    @classmethod
    def of(cls, tally: Tally, usage: Usage) -> "ScoreReply":
        cells = [(*key, round(count)) for key, count in tally.cells.items()]
        rows = max(tally.rows, 1)
        return cls(tally.loss / rows, cells, usage, tally.bounded_loss / rows, tally.sums)

    def tally(self) -> Tally:
        cells = {(true, guess): float(count) for true, guess, count in self.confusion}
        rows = sum(cells.values())
        bounded_loss = math.nan if self.bounded_loss is None else self.bounded_loss
        return Tally(rows, self.loss * rows, bounded_loss * rows, cells, self.sums)


class ReviewReply(msgspec.Struct, frozen=True):
    score: ScoreReply
    survey: Survey
    """Of the rows that were looked at. It counts them all as training rows."""
    then: Survey | None
    """That of the model's training session, if this device saw its end."""
    new: bool
    """The rows have all come since then, and all were scored. Otherwise only held-out ones were."""


class ModelsReply(msgspec.Struct, frozen=True):
    abilities: Annotated[tuple[ShortText, ...], Meta(max_length=100)]
    models: dict[ShortText, ShortText]
    """Each one's `identity`, by name."""


class MeasureReply(msgspec.Struct, frozen=True):
    statistics: Tensor
    """Two rows: each channel's mean, and its variance."""


class StatisticsReply(msgspec.Struct, frozen=True):
    statistics: Tensor
    usage: Usage


class CalibrateReply(msgspec.Struct, frozen=True):
    ranges: Ranges


class BenchReply(msgspec.Struct, frozen=True):
    board: ShortText
    engine: EngineName
    threads: Annotated[int, Meta(ge=1, le=4096)]
    samples: Annotated[int, Meta(ge=1, le=10**12)]
    usage: Usage
    """What training on those samples cost."""
    phase_seconds: dict[Phase, Amount]
    """For one minibatch. The Keras engine's step is not divided, so it gives data alone."""


class StepReply(msgspec.Struct, frozen=True, omit_defaults=True):
    content: bytes
    """Keys, sealed letters, the masked vector, or shares."""
    usage: Usage
    earlier: tuple[str, ...] = ()
    """The devices in this sum when the device helped to unmask it before."""
    cautions: tuple[str, ...] = ()
    """What the device sees in its own figures, beside the fleet's. They quote none."""


Reply = (
    SurveyReply
    | TrainReply
    | ScoreReply
    | ReviewReply
    | ModelsReply
    | MeasureReply
    | StatisticsReply
    | CalibrateReply
    | BenchReply
    | StepReply
)
