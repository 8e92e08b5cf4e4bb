"""A training session's settings: one type for flags, TOML and Python."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from edgefed_common.errors import InputError, suggestion
from edgefed_common.front_end.spec import Features, SmoothWindows, StrideRows, Windowing, WindowRows
from edgefed_common.task_names import TaskName

Count = Annotated[int, Meta(ge=1, le=1_000_000)]
CountOrOff = Annotated[int, Meta(ge=0, le=1_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e30)]
NotNegative = Annotated[float, Meta(ge=0, le=1e30)]
BelowOne = Annotated[float, Meta(ge=0, lt=1)]
Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600)]
Share = Annotated[float, Meta(gt=0, le=1)]

Optimizer = Literal["sgd", "momentum", "adam"]
Strategy = Literal[
    "fedavg",
    "fedavgm",
    "fedprox",
    "fedadam",
    "fedyogi",
    "fedadagrad",
    "qfedavg",
    "median",
    "trimmed-mean",
]

LEAST_SUMMED = 3
"""Of two devices in a secure sum, each could work out the other's part."""
MOST_SUMMED = 1_000

_LEARNING_RATES: dict[Optimizer, float] = {"sgd": 0.3, "momentum": 0.03, "adam": 0.005}

AUTO_MODEL = "auto"
"""The built-in model that suits the task and the features, once those are known."""


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/settings.md explains each one. None stands for a default that depends on others."""

    model: str = "bean-cnn"
    rounds: Count = 50
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    # What is learnt, and from what
    task: TaskName = "classification"
    window: WindowRows | None = None
    stride: StrideRows | None = None
    features: Features | None = None
    smooth: SmoothWindows | None = None
    false_alarms: Annotated[float, Meta(gt=0, le=0.5)] = 0.01
    drifting: tuple[str, ...] | None = None

    # Local training
    epochs: Count = 1
    batch_size: Annotated[int, Meta(ge=1, le=4096)] = 32
    optimizer: Optimizer | None = None
    learning_rate: Positive | None = None
    schedule: Literal["cosine", "constant"] = "cosine"
    weight_decay: NotNegative = 0.0
    class_weights: Literal["none", "balanced"] = "none"
    time_budget_s: Seconds | None = None

    # Who takes part
    fraction: Share = 1.0
    dropout: BelowOne = 0.0
    min_clients: Count = 1
    quorum: Count | None = None
    round_timeout_s: Seconds = 300.0
    wait_timeout_s: Seconds | None = None
    devices: tuple[str, ...] = ()
    dataset: str | None = None

    # Aggregation
    strategy: Strategy = "fedavg"
    weighting: Literal["examples", "uniform"] = "examples"
    max_weight_ratio: Annotated[float, Meta(ge=1, le=1e30)] = 10.0
    suspects: Literal["leave-out", "keep"] = "leave-out"
    server_learning_rate: Positive | None = None
    server_momentum: BelowOne | None = None
    server_beta2: BelowOne = 0.99
    server_tau: Positive = 1e-3
    proximal_mu: NotNegative = 0.01
    q: NotNegative = 0.2
    trim: Annotated[float, Meta(ge=0, lt=0.5)] = 0.2

    # The result
    early_stop_window: CountOrOff = 5
    select: Literal["best", "last"] = "best"
    test_data: str | None = None

    # Compression
    prune: BelowOne = 0.0
    prune_schedule: Literal["gradual", "constant"] = "gradual"
    prune_end: Share = 0.5
    clusters: Annotated[int, Meta(ge=0, le=255)] = 0
    cluster_start: BelowOne | None = None
    update_encoding: Literal["float32", "float16", "int8"] | None = None

    # Privacy
    dp_noise: Positive | None = None
    dp_epsilon: Positive | None = None
    dp_delta: Annotated[float, Meta(gt=0, lt=1)] = 1e-5
    dp_clip: Positive | None = None
    dp_max_clip: Positive | None = None
    dp_quantile: Annotated[float, Meta(gt=0, lt=1)] = 0.5
    dp_population: Count | None = None
    dp_sampling: Literal["none", "poisson", "fixed"] = "none"
    public_data: str | None = None
    allow_unprotected_statistics: bool = False
    secure_aggregation: bool = False

    @property
    def private(self) -> bool:
        return self.dp_noise is not None or self.dp_epsilon is not None

    @property
    def aggregator(self) -> str:
        """The module of the server's `training.aggregation` that combines the updates."""
        if self.task == "anomaly":
            return "covariance"
        if self.secure_aggregation:
            return "secure_private" if self.private else "secure"
        return "private" if self.private else "plain"

    @property
    def least_devices(self) -> int:
        """No round can do with fewer."""
        return LEAST_SUMMED if self.secure_aggregation else 1

    @property
    def windowing(self) -> Windowing | None:
        """A quantity changes from row to row, so its windows follow each other closely."""
        if self.window is None:
            return None
        usual = self.window // (32 if self.task == "regression" else 2)
        return Windowing(self.window, self.stride or max(usual, 1))

    @property
    def usual(self) -> "Settings":
        """The defaults for this task and this kind of input."""
        defaults: dict[str, Any] = {}
        if self.task == "anomaly":
            defaults = {"model": AUTO_MODEL, "rounds": 1}
        elif self.task == "regression":
            defaults = {"model": AUTO_MODEL, "weight_decay": 0.1}
        elif self.window:
            defaults = {"model": AUTO_MODEL, "epochs": 3}
        return Settings(task=self.task, window=self.window, **defaults)

    @property
    def devices_needed(self) -> int:
        """How many must be there to start."""
        return max(self.min_clients, len(set(self.devices)), self.least_devices)

    @property
    def longest_wait_s(self) -> float:
        """How long the training session waits for enough devices."""
        return self.wait_timeout_s or max(30.0, self.round_timeout_s)

    @property
    def chosen_optimizer(self) -> Optimizer:
        """Plain SGD does best on new devices where it is stable, and for these two it is not."""
        usual: Optimizer = "adam" if self.task == "regression" or self.features == "mel" else "sgd"
        return self.optimizer or usual

    @property
    def first_learning_rate(self) -> float:
        return self.learning_rate or _LEARNING_RATES[self.chosen_optimizer]

    @property
    def sgd_rate_factor(self) -> float:
        """How many times larger a rate plain SGD takes for steps as long as this optimiser's."""
        return _LEARNING_RATES["sgd"] / _LEARNING_RATES[self.chosen_optimizer]

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of these settings that do not have their default."""
        defaults = self.usual
        return [name for name in names if getattr(self, name) != getattr(defaults, name)]

    def learning_rate_in(self, round_number: int) -> float:
        """The clients' rate in a round, counted from 1."""
        if self.schedule == "constant":
            return self.first_learning_rate
        progress = (round_number - 1) / self.rounds
        return self.first_learning_rate * (1 + math.cos(math.pi * progress)) / 2


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Check a user's values. Text is converted, and a dash in a key counts as an underscore."""
    fields = {field.name: field.type for field in msgspec.structs.fields(Settings)}
    checked = {}
    for given_key, value in values.items():
        key = given_key.replace("-", "_")
        key = "time_budget_s" if key == "time_budget" else key  # As the flag is called
        if key not in fields:
            raise InputError(f"no setting {given_key!r}{suggestion(key, fields)}")
        if key in ("devices", "drifting") and isinstance(value, str):
            value = [name.strip() for name in value.split(",")]
        if isinstance(value, Path):
            value = str(value)
        if hasattr(value, "item"):  # A NumPy scalar
            value = value.item()
        # msgspec reads numbers as JSON does, which wants the 0 in 0.75.
        padded = f"0{value}" if re.fullmatch(r"\.\d+([eE][+-]?\d+)?", str(value)) else value
        try:
            checked[key] = msgspec.convert(padded, fields[key], strict=False)
        except msgspec.ValidationError as error:
            reason = _choices(fields[key]) or str(error).replace("`", "").lower()
            if reason.endswith(" 1.0") and "<" in reason:
                reason += " (a share: write 75% as 0.75)"
            raise InputError(f"{given_key} cannot be {value!r}: {reason}") from None
    return msgspec.structs.replace(Settings(**checked).usual, **checked)


def _choices(field_type: Any) -> str:
    info = msgspec.inspect.type_info(field_type)
    for option in getattr(info, "types", (info,)):
        if isinstance(option, msgspec.inspect.LiteralType):
            return "choose from " + ", ".join(sorted(map(str, option.values)))
    return ""


def absolute_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The daemon has another working folder, and a TOML file's paths start from its own."""
    values = {key.replace("-", "_"): value for key, value in values.items()}
    for key, value in values.items():
        is_path = key in ("test_data", "public_data") or (
            key == "model" and isinstance(value, str) and ("." in value or "/" in value)
        )
        if is_path and isinstance(value, str):
            values[key] = str((folder / Path(value).expanduser()).absolute())
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text, which TOML must be; save it as UTF-8"
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
