"""`edgefed-agent install-service`."""

from pathlib import Path

import click

from edgefed_agent.cli.flags import state_dir_option
from edgefed_common import service_units


@click.command()
@service_units.root_option
@state_dir_option
def install_service(root: Path, state_dir: Path | None) -> None:
    """Run the agent under systemd, as a user of its own, now and at each boot.

    Join first. Run it again after an upgrade, or after changing --threads, --engine or --power.
    """
    from edgefed_agent import service
    from edgefed_agent.home import state_folder
    from edgefed_agent.state import AgentState

    folder = state_folder(state_dir)
    source = AgentState(folder if state_dir else service_units.sudo_users_folder(folder))
    service.install_service(source, service_units.this_program(), root)
