"""Writing and starting the agent's and the server's systemd units."""

import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import write_atomically

log = logging.getLogger(__name__)

root_option = click.option(
    "--root",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    default="/",
    metavar="DIR",
    help="Write under DIR instead of /, and start nothing: to preview, or to prepare an image.",
)

_SHARED = {
    "Type": "notify",
    "Restart": "always",
    "WatchdogSec": "120",
    "TimeoutStartSec": "300",
    "TimeoutStopSec": "30",
    "NoNewPrivileges": "yes",
    "CapabilityBoundingSet": "",
    "ProtectKernelTunables": "yes",
    "ProtectKernelModules": "yes",
    "ProtectKernelLogs": "yes",
    "ProtectControlGroups": "yes",
    "ProtectHostname": "yes",
    "ProtectProc": "invisible",
    "LockPersonality": "yes",
    "RestrictNamespaces": "yes",
    "RestrictRealtime": "yes",
    "RestrictSUIDSGID": "yes",
    # Netlink is how the C library looks up which addresses this machine has.
    "RestrictAddressFamilies": "AF_INET AF_INET6 AF_UNIX AF_NETLINK",
    "SystemCallArchitectures": "native",
    # What is denied, since a Jetson Nano's systemd 237 does not know the group @system-service.
    "SystemCallFilter": "~@clock @cpu-emulation @debug @module @mount @obsolete @raw-io @reboot "
    "@swap",
    "SystemCallErrorNumber": "EPERM",
}


def quoted(word: str | Path) -> str:
    """One word of a unit's setting, whatever spaces, quotes and % signs it has."""
    text = str(word)
    if not text.isprintable():
        raise InputError(f"a systemd unit cannot name {text!r}; rename it")
    text = text.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    return f'"{text}"' if any(c in text for c in " '\"\\;") else text


def unit_text(description: str, command: Sequence[str | Path], service: Mapping[str, str]) -> str:
    program, *arguments = map(quoted, command)
    start = " ".join([program, *(word.replace("$", "$$") for word in arguments)])
    lines = [
        "# `install-service` replaces this file. Keep changes of your own in `systemctl edit`.",
        "[Unit]",
        f"Description={description}",
        "After=network.target",
        "StartLimitIntervalSec=0",
        "",
        "[Service]",
        f"ExecStart={start}",
        *(f"{key}={value}" for key, value in {**service, **_SHARED, **service}.items()),
        "",
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    return "\n".join(lines) + "\n"


def this_program() -> Path:
    return Path(sys.argv[0]).absolute()


def sudo_users_folder(own: Path) -> Path:
    """Under sudo, the caller's counterpart of a folder in root's home, if root has none."""
    caller = os.environ.get("SUDO_USER")
    if own.exists() or not caller or not own.is_relative_to(Path.home()):
        return own
    return Path(f"~{caller}").expanduser() / own.relative_to(Path.home())


def require_systemd() -> None:
    if not shutil.which("systemctl"):
        raise EdgefedError("this system has no systemd; have its own service manager start `run`")


def require_root() -> None:
    if os.geteuid() != 0:
        raise InputError(f"installing a service needs root; run `sudo {this_program()} ...`")


def run_tool(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise EdgefedError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")


def install_unit(name: str, text: str, root: Path) -> None:
    """Write and enable the unit, and start it if this is the running system."""
    path = root / "etc/systemd/system" / f"{name}.service"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, text.encode())
    path.chmod(0o644)
    run_tool("systemctl", f"--root={root}", "enable", path.name)
    click.echo(path)
    if root == Path("/") and Path("/run/systemd/system").is_dir():
        run_tool("systemctl", "daemon-reload")
        run_tool("systemctl", "restart", path.name)
        log.info("%s is running, and starts at boot. Its log: journalctl -u %s -f", name, name)
    else:
        log.info("%s is enabled, and starts when that system boots", name)
