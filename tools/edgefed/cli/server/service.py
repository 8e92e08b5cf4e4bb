"""`edgefed server install-service`."""

import logging
import pwd
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgefed.cli.server import state_dir_option
from edgefed_common import service_units
from edgefed_common.errors import InputError

if TYPE_CHECKING:
    from edgefed_server.state import ServerState

log = logging.getLogger(__name__)


@click.command()
@service_units.root_option
@state_dir_option
def install_service(root: Path, state_dir: Path | None) -> None:
    """Run the server under systemd, now and at each boot, as the owner of its state folder."""
    from edgefed_server.state import ServerState, state_folder

    service_units.require_systemd()
    if root == Path("/"):
        service_units.require_root()
    state = ServerState.open(state_dir or service_units.sudo_users_folder(state_folder(None)))
    service_units.install_unit("edgefed-server", _unit(state), root)


def _unit(state: "ServerState") -> str:
    """The daemon reads models and writes run folders for its owner, so it keeps that identity."""
    config, uid = state.config, state.path.stat().st_uid
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        raise InputError(f"{state.path} belongs to no account; chown it to one") from None
    if uid == 0:
        log.warning("note: the server will run as root, who owns %s; prefer a user", state.path)
    ports = config.fleet_port, config.model_port, config.admin_port
    capability = "CAP_NET_BIND_SERVICE" if any(0 < port < 1024 for port in ports) else ""
    service = {
        "User": user,
        "RestartSec": "5",
        "MemoryMax": "80%",
        "OOMPolicy": "continue",  # If the compiler runs out of memory, only that job fails.
        "CPUWeight": "50",
        "LimitNOFILE": "16384",
        "ProtectSystem": "full",
        "ReadWritePaths": service_units.quoted(state.path),
        "PrivateDevices": "yes",
        "CapabilityBoundingSet": capability,
        "AmbientCapabilities": capability,
    }
    command: list[str | Path] = [
        service_units.this_program(),
        "server",
        "run",
        "--state-dir",
        state.path,
    ]
    return service_units.unit_text(
        "edgefed server: federated training of a fleet", command, service
    )
