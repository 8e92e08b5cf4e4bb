"""The flags that make a training session's settings, for `simulate` and `server train` alike."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from edgefed_common.commands import Command, with_flags
from edgefed_common.errors import InputError
from edgefed_common.settings import Optimizer, Settings, Strategy, absolute_paths, read_toml
from edgefed_common.task_names import TaskName

_DEFAULTS = msgspec.structs.asdict(Settings())


def _flag(name: str, metavar: str, text: str, setting: str | None = None) -> Callable[..., Any]:
    """Values stay text: `parse_settings` checks flags, TOML and Python in one place."""
    setting = setting or name.replace("-", "_")
    if _DEFAULTS[setting] not in (None, ()) and "[default" not in text:
        default = _DEFAULTS[setting]
        text += f"  [default: {f'{default:g}' if isinstance(default, float) else default}]"
    return click.option(f"--{name}", setting, metavar=metavar, help=text)


_TRAINING = (
    _flag(
        "model",
        "NAME|FILE",
        "A built-in model, or a .keras or .h5 file.  [default: one that suits the data]",
    ),
    _flag("task", "NAME", f"One of {', '.join(get_args(TaskName))}."),
    _flag("window", "N", "Cut the rows into windows of N samples."),
    _flag("stride", "N", "Rows from one window to the next.  [default: half of one; see the docs]"),
    _flag("features", "raw|summary|mel", "What a window gives.  [default: summary; mel for WAV]"),
    _flag("smooth", "N", "Each answer is the mean over the last N windows."),
    _flag("false-alarms", "SHARE", "For anomalies: the most alarms to aim at on normal rows."),
    _flag("rounds", "N", "Rounds of training."),
    _flag("epochs", "N", "Passes over a device's rows in each round."),
    _flag("batch-size", "N", "Rows in a training step."),
    _flag(
        "optimizer",
        "NAME",
        f"One of {', '.join(get_args(Optimizer))}.  [default: sgd; adam for quantities and mel]",
    ),
    _flag("learning-rate", "RATE", "The first round's.  [default: 0.3, 0.03, 0.005 by optimizer]"),
    _flag("weight-decay", "RATE", "Decoupled weight decay."),
    _flag("class-weights", "none|balanced", "Balanced makes a rare class count as much as others."),
    _flag(
        "time-budget",
        "SECONDS",
        "A device trains for this long in a round at most, and sends what it has.",
        "time_budget_s",
    ),
    _flag("fraction", "SHARE", "The share of devices that train in a round."),
    _flag("dropout", "SHARE", "The seeded chance that a device fails in a round."),
    _flag("strategy", "NAME", f"One of {', '.join(get_args(Strategy))}."),
    _flag("early-stop-window", "N", "Stop when N rounds are worse than the N before; 0 is off."),
    _flag("select", "best|last", "Which round's model is the result."),
    _flag("test-data", "FILE", "Rows on the server that score each round and pick the best."),
    _flag("prune", "SHARE", "The share of each kernel that ends as zero."),
    _flag("clusters", "K", "At most K non-zero values in each kernel; 0 is off."),
    _flag("dp-noise", "Z", "Train privately, with this noise multiplier."),
    _flag("dp-epsilon", "E", "Train privately, within this budget."),
    _flag("dp-delta", "D", "The delta that epsilon is stated for."),
    _flag("public-data", "FILE", "Under privacy: the rows that give scaling, ranges and scores."),
    click.option(
        "--allow-unprotected-statistics",
        is_flag=True,
        default=None,
        help="Under privacy: take those from the devices, outside the guarantee.",
    ),
    click.option(
        "--secure-aggregation",
        is_flag=True,
        default=None,
        help="The server learns only sums over three devices or more, and no one device's part.",
    ),
    _flag("seed", "N", "The same seed gives the same model."),
    click.option(
        "--config",
        type=click.Path(path_type=Path),
        metavar="FILE.toml",
        help="Settings from a file. Flags win over it.",
    ),
    click.option(
        "--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Any other setting."
    ),
)

_FLEET = (
    _flag("min-clients", "N", "Devices that must be there to start."),
    _flag("quorum", "N", "Updates that make a round count.  [default: see docs/settings.md]"),
    _flag("round-timeout", "S", "A round's deadline, in seconds.", "round_timeout_s"),
    _flag("devices", "NAME,NAME", "Train on these devices only."),
    _flag("dataset", "NAME", "Which of the devices' named data sets to use."),
)


def training_flags(command: Command) -> Command:
    """The command gets one argument, `values`: the settings that the user gave, unchecked."""

    @functools.wraps(command)
    def with_values(config: Path | None, assignments: tuple[str, ...], **kwargs: Any) -> Any:
        values = absolute_paths(read_toml(config), config.parent) if config else {}
        given = {name: kwargs.pop(name) for name in kwargs.keys() & _DEFAULTS.keys()}
        for assignment in assignments:
            key, equals, value = assignment.partition("=")
            if not equals:
                raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
            values |= absolute_paths({key.strip(): value.strip()}, Path())
        values |= absolute_paths({k: v for k, v in given.items() if v is not None}, Path())
        return command(values=values, **kwargs)

    return with_flags(with_values, _TRAINING)


def fleet_flags(command: Command) -> Command:
    """More flags for `values`. Use it together with `training_flags`."""
    return with_flags(command, _FLEET)
