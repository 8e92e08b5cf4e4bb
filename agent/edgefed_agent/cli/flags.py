"""Flags that several of the agent's commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from edgefed_agent.state import State

state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help="The agent's credential, settings and caches.  "
    "[default: the service's, else ~/.local/share/edgefed/agent]",
)

_WORK: dict[str, dict[str, Any]] = {
    "--engine": {
        "type": click.Choice(["litert", "keras"]),
        "help": "keras needs TensorFlow, and uses a GPU if it sees one.  [at first: litert]",
    },
    "--threads": {
        "type": click.IntRange(1, 256),
        "metavar": "N",
        "help": "Cores to train on.  [at first: 1]",
    },
    "--max-temperature": {
        "type": click.FloatRange(0, 150),
        "metavar": "CELSIUS",
        "help": "Sit a round out above this.  [at first: 80]",
    },
    "--min-rows": {
        "type": click.IntRange(min=1),
        "metavar": "N",
        "help": "Report nothing with fewer rows.  [at first: 10]",
    },
    "--power": {
        "metavar": "SOURCE",
        "help": "auto (INA3221 or RAPL), none, watts for an estimate, or 'command:' and a "
        "command that prints watts.  [at first: auto]",
    },
}


def work_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags to a command, which gets those given as `work`, by their names in `Config`."""

    @functools.wraps(command)
    def with_work(*args: Any, **kwargs: Any) -> Any:
        from edgefed_agent.energy import power_source

        given = {name: kwargs.pop(name) for name in ("engine", "threads", "min_rows", "power")}
        given["max_temperature_c"] = kwargs.pop("max_temperature")
        work = {name: value for name, value in given.items() if value is not None}
        if math.isnan(work.get("max_temperature_c", 0)):
            raise click.BadParameter("give degrees Celsius", param_hint="--max-temperature")
        power_source(work.get("power", "none"))
        return command(*args, work=work, **kwargs)

    for name, attributes in reversed(_WORK.items()):
        click.option(name, **attributes)(with_work)
    return with_work


def own_state(state_dir: Path | None) -> "State":
    """The state, for a command that may write in it."""
    from edgefed_agent.home import become_owner, state_folder
    from edgefed_agent.state import State

    folder = state_folder(state_dir)
    become_owner(folder)
    return State(folder)
