"""What a run folder records. docs/formats.md describes the files. None was not measured."""

from typing import Any, Literal

import msgspec

from edgefed_common.schema import Schema
from edgefed_common.tasks import Score, Tally
from edgefed_common.toolchain import Precision

RUN_FORMAT = 1
DROPPED = "it dropped out (--dropout)"

Status = Literal["completed", "stopped_early", "budget_spent", "aborted"]


class RoundRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A row of metrics.csv. Of accuracy, RMSE and false alarms, it has its task's alone."""

    round: int
    clients_ok: int
    clients_failed: int
    client_loss: float | None = None
    client_accuracy: float | None = None
    client_rmse: float | None = None
    client_false_alarms: float | None = None
    server_loss: float | None = None
    server_accuracy: float | None = None
    server_rmse: float | None = None
    server_false_alarms: float | None = None
    cpu_seconds: float | None = None
    ram_mb: float | None = None
    energy_joules: float | None = None
    """The sum over the devices that measure it."""
    bytes_up: int
    bytes_down: int
    round_seconds: float


class ClientRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A row of clients.csv. A client that was not sampled may still have evaluated."""

    round: int
    client: str
    status: Literal["trained", "evaluated", "failed"]
    reason: str | None = None
    rows: int | None = None
    train_loss: float | None = None
    held_out_rows: int | None = None
    loss: float | None = None
    accuracy: float | None = None
    rmse: float | None = None
    false_alarms: float | None = None
    cpu_seconds: float | None = None
    ram_mb: float | None = None
    energy_joules: float | None = None
    temperature_c: float | None = None
    samples_per_second: float | None = None
    samples_per_second_per_watt: float | None = None
    bytes_up: int
    bytes_down: int
    answer_seconds: float | None = None
    work_share: float | None = None


class FileResult(msgspec.Struct, frozen=True):
    bytes: int
    gzip_bytes: int
    test: Score | None
    clients: Score | None

    @property
    def score(self) -> Score | None:
        """The one to quote: on the test rows if there are any, and else on the held-out rows."""
        return self.test or self.clients


class ClientResult(msgspec.Struct, frozen=True):
    """How the exported float32 file does on one client's held-out rows."""

    rows: int | None
    held_out_rows: int
    loss: float | None
    accuracy: float | None = None
    rmse: float | None = None
    false_alarms: float | None = None


class Window(msgspec.Struct, frozen=True):
    """One check of the stopping rule: the means of the last N rounds, and of the N before."""

    round: int
    loss: float
    accuracy: float
    """`Task.headline`, which for a quantity is the share of its variance that is explained."""
    previous_loss: float
    previous_accuracy: float
    judged_worse: bool | None = None
    """With each row's and each device's part bounded. Release 0.1.0 went by the means above."""

    @property
    def worse(self) -> bool:
        if self.judged_worse is None:
            return self.loss > self.previous_loss and self.accuracy < self.previous_accuracy
        return self.judged_worse


class DataUsed(msgspec.Struct, frozen=True):
    name: str
    rows: int | None
    clients: int
    partition: str | None = None
    """Set in a simulation."""
    sha256: str | None = None


class PrivacyResult(msgspec.Struct, frozen=True):
    noise_multiplier: float
    neighbouring: str
    """The guarantee's neighbouring relation and sampling assumption, in a sentence."""
    releases: int
    """The most noised sums that any one device was charged for, replayed rounds included."""
    unprotected_statistics: bool
    epsilon: float | None = None
    """Of the model: this training session, and the private ones that it continues."""
    delta: float | None = None
    session_epsilon: float | None = None
    sessions: int | None = 1
    """How many training sessions `epsilon` covers. None if earlier ones may be missing from it."""
    composed_noise: float | None = None
    """The noise multiplier of one release that reveals as much as all of theirs."""
    planned: int | None = None
    """The public number that each sum is divided by."""
    unprotected_start: bool = False
    """It goes on from weights that were trained without privacy."""
    seeded: bool = False
    """The noise came from the seed, so whoever knows that can take it away."""

    def gaps(self) -> list[str]:
        """What epsilon does not cover."""
        gaps = {
            "statistics": self.unprotected_statistics,
            "starting weights": self.unprotected_start,
        }
        return [name for name, open_ in gaps.items() if open_]

    def in_words(self) -> str:
        parts = [f"epsilon {self.epsilon:.3g} at delta {self.delta:g}"]
        if (self.sessions or 1) > 1:
            parts.append(f"{self.sessions} training sessions, this one {self.session_epsilon:.3g}")
        parts += [f"{gap} are not protected" for gap in self.gaps()]
        if self.seeded:
            parts.append("a simulation's noise comes from --seed, so this model is not private")
        return "; ".join(parts)


class Recall(msgspec.Struct, frozen=True):
    """One class's rows, and how many of them a model got right."""

    rows: int
    right: int

    @property
    def recall(self) -> float:
        return self.right / self.rows

    @property
    def variance(self) -> float:
        """Of the recall, after Agresti and Coull, so that 3 right of 3 is not taken as certain."""
        share = (self.right + 2) / (self.rows + 4)
        return share * (1 - share) / (self.rows + 4)


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    """What is known of a model, from its export to the registry."""

    schema: Schema
    results: dict[Precision, FileResult]
    round: int
    epsilon: float | None = None
    privacy: PrivacyResult | None = None
    run: str | None = None
    baseline: dict[str, Recall] = {}
    """See `gate.next_baseline`."""
    earlier_mae: float | None = None
    """The same for a quantity."""
    secure_aggregation: bool = False

    def card(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ModelCard.__struct_fields__}


class ExportedModel(ModelCard, frozen=True, kw_only=True):
    keras: bytes
    files: dict[Precision, bytes]
    by_device: dict[Precision, dict[str, Tally]] = {}
    objections: tuple[str, ...] = ()
    """What its training session saw that must keep it from going live."""
    suspects: tuple[str, ...] = ()
    """The devices that its training session left out or warned of."""
    interim: bool = False
    """Published on the way, and not as the result of a training session."""


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """summary.json."""

    format: int = RUN_FORMAT
    status: Status
    reason: str | None
    """Why the training session ended before its last round."""
    rounds_run: int
    best_round: int
    """The round whose model was exported."""
    chosen_by: Literal["test data", "held-out rows", "last round"]
    parameters: int
    data: DataUsed
    test_accuracy: dict[Precision, float | None]
    client_accuracy: dict[Precision, float | None]
    epsilon: float | None
    delta: float | None
    privacy: PrivacyResult | None
    files: dict[Precision, FileResult]
    clients: dict[str, ClientResult]
    left_out: dict[str, str]
    windows: list[Window]
    notices: list[str]
    warnings: list[str] = []
    """Those of the notices that put the result in doubt, the worst first."""
    energy_estimated: bool
    started: str
    """ISO 8601, in UTC."""
    seconds: float
    versions: dict[str, str]
    settings: dict[str, Any]

    def whole_privacy(self) -> PrivacyResult | None:
        """`privacy`, with what release 0.1.0 recorded elsewhere or not at all."""
        if self.privacy is None or self.privacy.delta is not None:
            return self.privacy
        continued = str(self.settings["model"]).endswith(".keras")
        return msgspec.structs.replace(
            self.privacy,
            epsilon=self.epsilon,
            delta=self.delta,
            sessions=None if continued else 1,
            seeded=self.data.partition is not None,
        )
