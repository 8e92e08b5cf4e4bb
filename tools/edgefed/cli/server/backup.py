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

    The server may be running. If any of them is damaged, it is named and FILE is left alone.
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
    from edgefed_server.backup import is_half_moved, unpack
    from edgefed_server.config import ServerConfig
    from edgefed_server.daemon.health import Health
    from edgefed_server.state import STORE, ServerState, in_use, state_folder

    folder = state_folder(state_dir)
    was_running = in_use(folder)
    if is_half_moved(folder):
        _put_in_place(folder, was_running)
    health = Health(ServerState(folder, ServerConfig()))
    was_whole = (folder / STORE).exists() and not (health.vital_damage() or health.ledger_damage())
    manifest = unpack(file, folder)
    _put_in_place(folder, was_running)
    click.echo(f"Restored {folder} from the backup of {manifest.made:%Y-%m-%d %H:%M} UTC")
    if not was_whole:
        click.echo(
            "What was lost or damaged knows nothing of the time since: revoke again the devices "
            "revoked since, invite again those that joined, and repeat any `change-key` or change "
            "of a secret. Privacy totals may lack the later training sessions.",
            err=True,
        )


def _put_in_place(folder: Path, was_running: bool) -> None:
    from edgefed_server.backup import finish_restore
    from edgefed_server.state import in_use, restore_is_pending, sole_use

    deadline = time.monotonic() + _RESTART_S
    while restore_is_pending(folder):
        if time.monotonic() > deadline:
            raise EdgefedError("the server has not taken up the backup; restart it to finish")
        # A restarting daemon lets go of the lock for a moment, and must get it back.
        if (was_running and time.monotonic() < deadline - _RESTART_S / 2) or in_use(folder):
            time.sleep(0.1)
        else:
            with sole_use(folder):
                finish_restore(folder)


@click.command()
@click.confirmation_option(
    prompt="A device accepts only the two keys that it was provisioned with. Change to the spare?"
)
@click.option("--again", is_flag=True, help="Change even to a spare that no ESP32 has been given.")
@state_dir_option
def change_key(again: bool, state_dir: Path | None) -> None:
    """Sign models with the spare key, which devices already hold, and make a new spare.

    If it fails or is cut short, run it again: that finishes the change, and makes no second one.
    """
    from edgefed_server.registry.descriptions import announcement
    from edgefed_server.registry.registry import Registry
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    if state.change_signing_key(again=again):
        click.echo("Models are now signed with the former spare key")
    else:
        click.echo(
            "The key has already been changed, and stays: no ESP32 has been provisioned with the "
            "new spare since. --again changes to it all the same."
        )
    registry = Registry(state.models_folder, state.signing_key)
    for version in registry.resign():
        click.echo(announcement(version))
    registry.check_signatures()
    click.echo(
        "Provision the ESP32s again when you can: until then they still trust the old key, and "
        "lack the new spare. Make a new backup too.",
        err=True,
    )
