"""`edgefed server status`."""

import sys
from pathlib import Path

import click

from edgefed.cli.server import state_dir_option
from edgefed_common.commands import echo_json, json_option


@click.command()
@json_option
@state_dir_option
def status(as_json: bool, state_dir: Path | None) -> None:
    """Show what the server is doing.

    The exit status is 1 if the server is not running, if a schedule's last run failed or was
    held back, or if a device has gone quiet.
    """
    from edgefed.cli.server import listings
    from edgefed_server.daemon.client import Admin
    from edgefed_server.state import ServerState

    found = Admin(ServerState.open(state_dir)).status()
    if as_json:
        echo_json(found)
    else:
        click.echo(listings.status_text(found))
    sys.exit(bool(found.problems))
