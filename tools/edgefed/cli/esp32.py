"""`edgefed esp32`: provision and flash boards, or try a device without one."""

from pathlib import Path

import click

from edgefed.cli.server import state_dir_option

_IMAGE = Path("esp32-settings.bin")
_FILE = click.Path(dir_okay=False, path_type=Path)

_name_option = click.option("--name", required=True, metavar="MODEL", help="The model to follow.")
_server_option = click.option(
    "--server", metavar="HOST[:PORT]", help="The model port.  [default: from server.toml]"
)
_poll_option = click.option(
    "--poll", "poll_s", default=60.0, metavar="S", show_default=True, help="Seconds between polls."
)


@click.group()
def esp32() -> None:
    """Provision and flash ESP32s."""


@esp32.command()
@_name_option
@click.option("--wifi-ssid", required=True, metavar="NAME", help="A 2.4 GHz network.")
@click.option(
    "--wifi-password",
    prompt="WiFi password (none for an open network)",
    hide_input=True,
    default="",
    show_default=False,
    envvar="EDGEFED_WIFI_PASSWORD",
    show_envvar=True,
    help="Asked for, unless it is given.",
)
@_server_option
@click.option("--mqtt", metavar="URL", help="The broker, or '' for none.  [default: the server's]")
@_poll_option
@click.option("--out", type=_FILE, default=_IMAGE, show_default=True, help="The image to write.")
@state_dir_option
def provision(
    name: str,
    wifi_ssid: str,
    wifi_password: str,
    server: str | None,
    mqtt: str | None,
    poll_s: float,
    out: Path,
    state_dir: Path | None,
) -> None:
    """Write the settings that all boards share to an NVS image."""
    from edgefed.esp32.provision import for_a_board, nvs_image
    from edgefed.esp32.settings import settings_from_state
    from edgefed_common.files import write_atomically
    from edgefed_server.config import is_loopback
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    settings = settings_from_state(state, name, poll_s=poll_s, server=server, mqtt=mqtt)
    settings = for_a_board(settings, wifi_ssid, wifi_password)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, nvs_image(settings), private=True)
    state.note_spare_issued()
    click.echo(f"Wrote {out}: boards on {wifi_ssid} will follow {name} at {settings.server}.")
    if is_loopback(state.config.host):
        notice = "The server listens only on its own machine; set `host` in server.toml to 0.0.0.0."
        click.echo(notice, err=True)


@esp32.command()
@click.option("--chip", required=True, type=click.Choice(["esp32", "esp32s3", "esp32c3"]))
@click.option("--port", metavar="PATH", help="The serial port.  [default: the first board found]")
@click.option(
    "--settings", type=_FILE, default=_IMAGE, show_default=True, help="What `provision` wrote."
)
@click.option(
    "--sensor",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE.c",
    help="Your own ef_sensor_read.",
)
@click.option(
    "--engine", type=click.Choice(["int8", "tflite-micro"]), default="int8", show_default=True
)
def flash(chip: str, port: str | None, settings: Path, sensor: Path | None, engine: str) -> None:
    """Build the firmware, and write it and the settings to a board."""
    from edgefed.esp32.flash import flash_board

    flash_board(chip, engine, settings, sensor, port)
    click.echo("The board is flashed. It answers on its serial port at 115200 baud.")


@esp32.command()
@_name_option
@_server_option
@_poll_option
@click.option("--device", default="esp32-host", show_default=True, help="Its name at the server.")
@click.option("--flash", "flash_path", type=_FILE, help="Its flash.  [default: in the cache]")
@state_dir_option
def host(
    name: str,
    server: str | None,
    poll_s: float,
    device: str,
    flash_path: Path | None,
    state_dir: Path | None,
) -> None:
    """Run a device on this machine: CSV on stdin, JSON on stdout."""
    import re
    import subprocess
    import sys

    import msgspec

    from edgefed.esp32.host import build_host_device, relay_answers, running_device
    from edgefed.esp32.settings import settings_from_state
    from edgefed_common.errors import EdgefedError
    from edgefed_common.files import cache_folder
    from edgefed_server.registry.catalog import Catalog
    from edgefed_server.state import ServerState

    if not re.fullmatch(r"\w[\w.-]{0,63}", device, re.ASCII):
        raise click.BadParameter("use up to 64 letters, digits, '.', '-'", param_hint="--device")
    state, piped = ServerState.open(state_dir), not sys.stdin.isatty()
    catalog = Catalog(state.models_folder)
    if piped and not server and catalog.names():
        catalog.known(name)  # A mistyped name that polled would stay in `server devices`.
    settings = settings_from_state(state, name, poll_s=poll_s, server=server)
    settings = msgspec.structs.replace(settings, device=device)
    flash_path = flash_path or cache_folder() / "host-devices" / name / f"{device}.flash"
    flash_path.parent.mkdir(parents=True, exist_ok=True)
    streams = {"stdout": subprocess.PIPE} if piped else {}
    with running_device(build_host_device(), settings, flash_path, **streams) as process:
        if piped:
            relay_answers(process)
        if process.wait():
            raise EdgefedError(f"the host device stopped; its flash is {flash_path}")
