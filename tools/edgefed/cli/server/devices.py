"""`edgefed server invite`, `revoke` and `devices`. They need no running daemon."""

from contextlib import suppress
from pathlib import Path

import click

from edgefed.cli.server import state_dir_option
from edgefed.cli.server.times import Duration, span
from edgefed_common.commands import echo_json, json_option


@click.command()
@click.argument("device")
@click.option(
    "--expires", type=Duration(), default="24h", show_default=True, help="How long it is valid."
)
@state_dir_option
def invite(device: str, expires: float, state_dir: Path | None) -> None:
    """Print a token with which one device can join, once, under the name DEVICE."""
    from edgefed_server.config import authority, is_loopback
    from edgefed_server.fleet import enrolment
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    token = enrolment.invite(state, device, expires)
    click.echo(token.text())
    reach = ", which only this machine can reach" if is_loopback(token.host) else ""
    click.echo(
        f"Within {span(expires)}, run `edgefed-agent join TOKEN --data FILE` on {device}. "
        f"It will connect to {authority(token.host, token.port)}{reach}.",
        err=True,
    )
    if any(known.name == device and not known.revoked for known in enrolment.enrolled(state.store)):
        click.echo(
            f"{device} has joined before. That credential ends when this token is used.", err=True
        )


@click.command()
@click.argument("device")
@state_dir_option
def revoke(device: str, state_dir: Path | None) -> None:
    """Cut a device off at once. Inviting its name again lets it back in."""
    from edgefed_server.daemon.client import Admin, NotRunningError
    from edgefed_server.fleet import enrolment
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    enrolment.revoke(state.store, device)
    with suppress(NotRunningError):
        Admin(state).dismiss_revoked()
    click.echo(f"{device} is revoked")


@click.command()
@json_option
@state_dir_option
def devices(as_json: bool, state_dir: Path | None) -> None:
    """List the devices that have joined, and the ESP32s that poll for models."""
    from edgefed.cli.server import listings
    from edgefed_server.state import ServerState

    status = listings.status_or_stored(state_dir)
    if as_json:
        echo_json({"devices": status.devices, "esp32s": status.esp32s})
    else:
        click.echo(listings.devices_text(status))
    ServerState.open(state_dir).ledger().close()  # Raises if the totals above are unknown.
