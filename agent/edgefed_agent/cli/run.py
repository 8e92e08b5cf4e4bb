"""`edgefed-agent run`."""

import os
from pathlib import Path
from typing import Any

import click

from edgefed_agent.cli.flags import own_state, state_dir_option, work_flags
from edgefed_agent.footprint import load_sparingly


@click.command()
@work_flags()
@state_dir_option
def run(work: dict[str, Any], state_dir: Path | None) -> None:
    """Take part in the fleet's training sessions, until stopped.

    Flags given here hold for this run alone. `configure` stores them.
    """
    load_sparingly()
    from msgspec.structs import replace

    from edgefed_agent.home import REFUSED_STATUS
    from edgefed_agent.link import RefusedError
    from edgefed_agent.main import run_agent

    state = own_state(state_dir)
    joined = state.joined()
    try:
        run_agent(state, replace(joined, config=replace(joined.config, **work)))
    except RefusedError as refusal:
        if "NOTIFY_SOCKET" in os.environ:  # Elsewhere, scripts expect status 1.
            refusal.exit_status = REFUSED_STATUS
        raise
