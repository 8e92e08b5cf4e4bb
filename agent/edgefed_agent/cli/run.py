"""`edgefed-agent run`."""

from pathlib import Path
from typing import Any

import click

from edgefed_agent.cli.flags import own_state, state_dir_option, work_flags


@click.command()
@work_flags()
@state_dir_option
def run(work: dict[str, Any], state_dir: Path | None) -> None:
    """Take part in the fleet's training sessions, until stopped.

    Flags given here hold for this run alone. `configure` stores them.
    """
    from msgspec.structs import replace

    from edgefed_agent.main import run_agent

    state = own_state(state_dir)
    joined = state.joined()
    run_agent(state, replace(joined, config=replace(joined.config, **work)))
