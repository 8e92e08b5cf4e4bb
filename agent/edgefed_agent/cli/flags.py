"""Flags that several of the agent's commands share."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed_common.commands import Command, with_flags

if TYPE_CHECKING:
    from edgefed_agent.state import AgentState

log = logging.getLogger(__name__)

state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, readable=False, path_type=Path),
    metavar="DIR",
    help="The agent's credential, settings and caches.  "
    "[default: the service's, else ~/.local/share/edgefed/agent]",
)


_WORK = {
    "engine": click.option(
        "--engine",
        type=click.Choice(["litert", "keras"]),
        help="keras needs TensorFlow, and uses a GPU if it sees one.  [at first: litert]",
    ),
    "threads": click.option(
        "--threads", type=click.IntRange(1, 256), metavar="N", help="Cores to use.  [at first: 1]"
    ),
    "max_temperature_c": click.option(
        "--max-temperature",
        "max_temperature_c",
        type=click.IntRange(0, 150),
        metavar="CELSIUS",
        help="Sit a round out above this.  [at first: 80]",
    ),
    "min_rows": click.option(
        "--min-rows",
        type=click.IntRange(1, 10**9),
        metavar="N",
        help="Report nothing with fewer rows.  [at first: 10]",
    ),
    "require_secure_aggregation": click.option(
        "--require-secure-aggregation/--allow-plain-aggregation",
        default=None,
        help="Refuse every request for this device's own figures.  [at first: allow]",
    ),
    "power": click.option(
        "--power",
        metavar="SOURCE",
        help="auto (INA3221 or RAPL), none, watts for an estimate, or 'command:' and a "
        "command that prints watts.  [at first: auto]",
    ),
}


def work_flags(*only: str) -> Callable[[Command], Command]:
    """Add flags for these fields of `Config`, or all. The command gets those given as `work`."""
    fields = only or tuple(_WORK)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_work(**kwargs: Any) -> Any:
            from edgefed_agent.meters import power_source

            given = {field: kwargs.pop(field) for field in fields}
            work = {field: value for field, value in given.items() if value is not None}
            power_source(work.get("power", "none"))
            if work.get("require_secure_aggregation"):
                from edgefed_agent.config import unable_to_sum

                if lack := unable_to_sum():
                    log.warning("warning: %s", lack)
            return command(work=work, **kwargs)

        return with_flags(with_work, [_WORK[field] for field in fields])

    return decorate


def own_state(state_dir: Path | None) -> "AgentState":
    """The state, for a command that may write in it."""
    from edgefed_agent.home import become_owner, state_folder
    from edgefed_agent.state import AgentState

    folder = state_folder(state_dir)
    become_owner(folder)
    return AgentState(folder)
