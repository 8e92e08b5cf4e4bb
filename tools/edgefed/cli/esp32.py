"""`edgefed esp32`: start a project, provision and flash boards, or try a device without one."""

from pathlib import Path

import click

from edgefed.cli.server import state_dir_option

_IMAGE = Path("esp32-settings.bin")
_FILE = click.Path(dir_okay=False, path_type=Path)

_name_option = click.option("--name", required=True, metavar="MODEL", help="The model to follow.")
_server_option = click.option(
    "--server",
    metavar="HOST[:PORT]",
    help="The model port, or https://HOST[:PORT] of a proxy.  [default: from server.toml]",
)
_mqtt_option = click.option(
    "--mqtt", metavar="URL", help="The broker, or '' for none.  [default: the server's]"
)
_decisions_option = click.option(
    "--decisions", is_flag=True, help="Send decisions to the broker, for Home Assistant too."
)
_ca_option = click.option(
    "--ca", type=_FILE, metavar="FILE.pem", help="A private authority, for HTTPS and MQTT to trust."
)
_poll_option = click.option(
    "--poll", "poll_s", default=60.0, metavar="S", show_default=True, help="Seconds between polls."
)


@click.group()
def esp32() -> None:
    """Provision and flash ESP32s."""


@esp32.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--example",
    type=click.Choice(["sensor", "serial"]),
    default="sensor",
    show_default=True,
    help="Start from one that reads an accelerometer, or from the firmware that answers CSV.",
)
def new(folder: Path, example: str) -> None:
    """Write a PlatformIO project that uses the edgefed component."""
    from edgefed.esp32.project import check_free, project_files
    from edgefed.esp32.sources import write_files

    check_free(folder)
    write_files(folder, project_files(example))
    click.echo(f"Wrote {folder}. Your code goes in {folder / 'main'}; README.md says how to flash.")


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
@_mqtt_option
@_decisions_option
@_ca_option
@_poll_option
@click.option("--out", type=_FILE, default=_IMAGE, show_default=True, help="The image to write.")
@state_dir_option
def provision(
    name: str,
    wifi_ssid: str,
    wifi_password: str,
    server: str | None,
    mqtt: str | None,
    decisions: bool,
    ca: Path | None,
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
    settings = settings_from_state(
        state, name, poll_s=poll_s, server=server, mqtt=mqtt, decisions=decisions, ca=ca
    )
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
@click.option(
    "--project",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="What `new` wrote.  [default: the firmware that answers CSV]",
)
def flash(
    chip: str,
    port: str | None,
    settings: Path,
    sensor: Path | None,
    engine: str,
    project: Path | None,
) -> None:
    """Build the firmware, and write it and the settings to a board."""
    from edgefed.esp32.flash import flash_board

    flash_board(chip, engine, settings, sensor, port, project)
    click.echo("The board is flashed. It answers on its serial port at 115200 baud.")


@esp32.command()
@_name_option
@_server_option
@_mqtt_option
@_decisions_option
@_ca_option
@_poll_option
@click.option("--device", default="esp32-host", show_default=True, help="Its name at the server.")
@click.option("--flash", "flash_path", type=_FILE, help="Its flash.  [default: in the cache]")
@state_dir_option
def host(
    name: str,
    server: str | None,
    mqtt: str | None,
    decisions: bool,
    ca: Path | None,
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
    settings = settings_from_state(
        state, name, poll_s=poll_s, server=server, mqtt=mqtt, decisions=decisions, ca=ca
    )
    settings = msgspec.structs.replace(settings, device=device)
    flash_path = flash_path or cache_folder() / "host-devices" / name / f"{device}.flash"
    flash_path.parent.mkdir(parents=True, exist_ok=True)
    streams = {"stdout": subprocess.PIPE} if piped else {}
    with running_device(build_host_device(), settings, flash_path, **streams) as process:
        if piped:
            relay_answers(process)
        if process.wait():
            raise EdgefedError(f"the host device stopped; its flash is {flash_path}")
