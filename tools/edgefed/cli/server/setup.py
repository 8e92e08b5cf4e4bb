"""`edgefed server init` and `run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed.cli.server import state_dir_option
from edgefed_common.commands import to_copy

if TYPE_CHECKING:
    from edgefed_server.state import ServerState

_PORT = click.IntRange(1, 65535)


@click.command()
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. 0.0.0.0 opens the server to the network.",
)
@click.option("--advertise", metavar="HOST", help="The address that devices are told.")
@click.option("--fleet-port", type=_PORT, metavar="PORT", default=8443, show_default=True)
@click.option("--model-port", type=_PORT, metavar="PORT", default=8080, show_default=True)
@click.option("--admin-port", type=_PORT, metavar="PORT", default=8081, show_default=True)
@click.option(
    "--admin-host", default="127.0.0.1", show_default=True, help="Where the dashboard listens."
)
@click.option("--mqtt", metavar="URL", help="A broker to announce models and rounds to.")
@click.option("--read-token", metavar="TOKEN", help="Serve models only to those who present this.")
@state_dir_option
def init(host: str, advertise: str | None, state_dir: Path | None, **rest: Any) -> None:
    """Make the state folder: the server's keys, its certificate and server.toml."""
    import socket

    from edgefed_server.config import ServerConfig, is_wildcard
    from edgefed_server.state import ServerState, holds_a_server, state_folder

    own_name = socket.gethostname() if is_wildcard(host) else host
    config = ServerConfig(host=host, advertise=advertise or own_name, **rest)
    if config.mqtt:
        from edgefed_server.provider.mqtt import check_broker

        check_broker(config.mqtt)
    only_the_settings = holds_a_server(state_folder(state_dir))
    state = ServerState.create(state_dir, config)
    if only_the_settings:
        click.echo(f"Wrote the settings anew. {state.path} keeps its keys and devices.", err=True)
        return
    click.echo(_welcome(state, guessed=advertise is None and is_wildcard(host)), err=True)


def _welcome(state: "ServerState", guessed: bool) -> str:
    from edgefed_server.config import authority, is_loopback
    from edgefed_server.state import CONFIG

    config, file = state.config, state.path / CONFIG
    lines = [f"Made a server in {state.path}."]
    if is_loopback(config.host):
        lines.append(
            f"Only this machine can reach it. To open it to your LAN, edit {file}:\n"
            '  host = "0.0.0.0"\n'
            '  advertise = "ADDRESS"    # this machine\'s address or name on the LAN\n'
            "`init --host 0.0.0.0 --advertise ADDRESS` writes the same."
        )
    else:
        lines.append(
            f"Devices will be told to connect to {authority(config.advertise, config.fleet_port)}. "
            f"Let ports {config.fleet_port} and {config.model_port} through any firewall."
        )
        if guessed or is_loopback(config.advertise):
            lines.append(f"If they cannot find that host, set advertise to its address in {file}.")
    start, invite = to_copy("edgefed server run"), to_copy("edgefed server invite DEVICE")
    lines.append(f"Next: {start}, then {invite} for each device.")
    return "\n".join(lines)


@click.command()
@state_dir_option
def run(state_dir: Path | None) -> None:
    """Run the server until Ctrl-C or SIGTERM. An unfinished training session goes on next time."""
    from edgefed_server.state import ServerState, restore_is_pending, sole_use, state_folder

    folder = state_folder(state_dir)
    if not restore_is_pending(folder):
        ServerState.open(folder)
    # The lock comes before the slow imports: commands that find it held wait for the ports.
    with sole_use(folder) as holds_lock:
        import asyncio

        from edgefed_common.heap import share_one_heap
        from edgefed_models.toolchain import KerasToolchain
        from edgefed_server.backup import finish_restore
        from edgefed_server.daemon.main import Daemon

        share_one_heap()
        finish_restore(folder)
        asyncio.run(Daemon(ServerState.open(folder), KerasToolchain(), holds_lock).serve())
