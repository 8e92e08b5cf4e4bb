"""server.toml: where the server listens, and what it tells devices."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from edgefed_common.errors import InputError, suggestion
from edgefed_common.settings import read_toml
from edgefed_common.stored import check_format
from edgefed_server.damage import DamagedStateError

FORMAT = 1

Port = Annotated[int, Meta(ge=1, le=65535)]

_HEADING = b"# Restart `edgefed server run` after changing this file.\n"
_EXPLANATIONS = {
    "format": "The version of this state folder. Leave it alone.",
    "host": "The address that the fleet and model ports listen on. 0.0.0.0 is every interface.",
    "advertise": "The address or host name that devices are told to connect to.",
    "fleet_port": "Agents connect here, over TLS.",
    "model_port": "ESP32s and other readers fetch published models here, over HTTP.",
    "admin_host": "The address of the admin port. Beyond loopback it asks for the admin secret.",
    "admin_port": "The dashboard, /metrics and the `edgefed server` commands.",
    "read_token": "If not empty, the model port serves only those who present this token.",
    "mqtt": "If not empty, a broker to announce to: mqtt://[user:password@]host[:port].",
    "keep_runs": "How many run folders each schedule keeps, besides those of published versions.",
    "quiet_after_s": "A device that has not been heard for longer than this has gone quiet.",
}


class ServerConfig(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    host: str = "127.0.0.1"
    advertise: str = "127.0.0.1"
    fleet_port: Port = 8443
    model_port: Port = 8080
    admin_host: str = "127.0.0.1"
    admin_port: Port = 8081
    read_token: str | None = None
    mqtt: str | None = None
    keep_runs: Annotated[int, Meta(ge=1)] = 10
    quiet_after_s: Annotated[float, Meta(gt=0)] = 3600.0

    def __post_init__(self) -> None:
        for key in ("host", "advertise", "admin_host"):
            _check_host(key, getattr(self, key))
        if is_wildcard(self.advertise):
            raise InputError(
                f"devices cannot connect to {self.advertise}; "
                "advertise this machine's own address or host name"
            )
        if self.read_token is not None and not re.fullmatch(r"[!-~]{1,128}", self.read_token):
            raise InputError("read_token must be 1 to 128 ASCII characters, with no spaces")
        if len({self.fleet_port, self.model_port, self.admin_port}) < 3:
            raise InputError("the fleet, model and admin ports must all differ")

    @property
    def admin_url(self) -> str:
        """How a command on this machine reaches the admin port."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.admin_host, self.admin_host)
        return f"http://{authority(host, self.admin_port)}"

    @property
    def model_url(self) -> str:
        """How a device reaches the model port."""
        return f"http://{authority(self.advertise, self.model_port)}"

    def to_toml(self) -> bytes:
        lines = [_HEADING]
        for key, value in msgspec.structs.asdict(self).items():
            line = msgspec.toml.encode({key: "" if value is None else value})
            lines.append(f"# {_EXPLANATIONS[key]}\n".encode() + line)
        return b"\n".join(lines)


def read_config(path: Path) -> ServerConfig:
    try:
        written = read_toml(path)
    except InputError as error:
        raise InputError(f"{error}; correct it, or restore a backup") from None
    if _is_cut_short(path, list(written)):
        missing = ", ".join(key for key in _EXPLANATIONS if key not in written)
        raise DamagedStateError(path, f"add the settings that it has lost: {missing}")
    values = {key: value for key, value in written.items() if value != ""}
    if isinstance(found := values.get("format"), int):
        check_format(path, found, FORMAT)
    for key in values.keys() - _EXPLANATIONS.keys():
        raise InputError(f"{path} has no setting {key!r}{suggestion(key, _EXPLANATIONS)}")
    try:
        return msgspec.convert(values, ServerConfig, strict=False)
    except (msgspec.ValidationError, InputError) as error:
        raise InputError(f"{path}: {error}") from None


def _is_cut_short(path: Path, keys: list[str]) -> bool:
    """It stops partway through what `init` wrote. The defaults would drop a read token unsaid."""
    content, expected = path.read_bytes(), list(_EXPLANATIONS)
    is_the_start = _HEADING.strip() in content and keys == expected[: len(keys)]
    return not keys or (is_the_start and expected[-1].encode() not in content)


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_wildcard(host: str) -> bool:
    return host in ("0.0.0.0", "::")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_host(key: str, host: str) -> None:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        if not re.fullmatch(r"\w[\w.-]{0,252}", host, re.ASCII):
            raise InputError(
                f"{key} cannot be {host!r}: give an address or a host name, with no scheme or port"
            ) from None
