"""`edgefed server backup`, `restore` and `change-key`."""

import time
from pathlib import Path

import click

from edgefed.cli.server import state_dir_option
from edgefed_common.errors import EdgefedError

_RESTART_S = 120


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@state_dir_option
def backup(file: Path, state_dir: Path | None) -> None:
    """Copy keys, devices, schedules, the privacy ledger and published models into FILE.

    The server may be running.
    """
    from edgefed_server.backup import write_backup
    from edgefed_server.state import ServerState

    write_backup(ServerState.open(state_dir), file)
    click.echo(f"Wrote {file}")
    click.echo("It holds the server's private keys: keep it as you would a password.", err=True)


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@state_dir_option
def restore(file: Path, state_dir: Path | None) -> None:
    """Rebuild the state folder from a backup. A running server restarts on it.

    What it replaces is kept in the state folder, under replaced-DATE.
    """
    from edgefed_server.backup import finish_restore, is_pending, unpack
    from edgefed_server.state import STORE, in_use, sole_use, state_folder

    folder = state_folder(state_dir)
    had_state, was_running = (folder / STORE).exists(), in_use(folder)
    manifest = unpack(file, folder)
    deadline = time.monotonic() + _RESTART_S
    while is_pending(folder):
        if time.monotonic() > deadline:
            raise EdgefedError("the server has not taken up the backup; restart it to finish")
        # A restarting daemon lets go of the lock for a moment, and must get it back.
        if (was_running and time.monotonic() < deadline - _RESTART_S / 2) or in_use(folder):
            time.sleep(0.1)
        else:
            with sole_use(folder):
                finish_restore(folder)
    click.echo(f"Restored {folder} from the backup of {manifest.made:%Y-%m-%d %H:%M} UTC")
    if not had_state:
        click.echo(
            "Whatever happened since is unknown here: revoke again the devices revoked since, "
            "invite again those that joined, and repeat any `change-key`. Privacy totals lack "
            "the later training sessions.",
            err=True,
        )


@click.command()
@click.confirmation_option(
    prompt="A device accepts only the two keys that it was provisioned with. Change to the spare?"
)
@state_dir_option
def change_key(state_dir: Path | None) -> None:
    """Sign models with the spare key, which devices already hold, and make a new spare."""
    from edgefed_server.registry.descriptions import announcement
    from edgefed_server.registry.registry import Registry
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    state.change_signing_key()
    click.echo("Models are now signed with the former spare key")
    for version in Registry(state.models_folder, state.signing_key).resign():
        click.echo(announcement(version))
    click.echo(
        "Provision the ESP32s again when you can: until then they still trust the old key, and "
        "lack the new spare. Make a new backup too.",
        err=True,
    )
