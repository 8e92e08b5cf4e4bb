"""What a device is told at provisioning. The firmware reads it in core/settings.c."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from edgefed_common.bundle import public_point
from edgefed_common.errors import InputError
from edgefed_server.config import authority
from edgefed_server.provider.mqtt import broker_ca
from edgefed_server.registry.catalog import check_name
from edgefed_server.state import ServerState

FORMAT_VERSION = 1
DEFAULT_POLL_S = 60.0

MAX_BYTES = {
    "wifi_ssid": 32,
    "wifi_password": 64,
    "server": 255,
    "token": 128,
    "mqtt": 255,
    "mqtt_user": 64,
    "mqtt_password": 128,
    "device": 64,
}
MAX_CA_BYTES = 3999
_MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}


class DeviceSettings(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT_VERSION
    server: str
    """http://HOST:PORT, or https."""
    model: str
    key: str
    spare_key: str
    poll_ms: int
    token: str = ""
    mqtt: str = ""
    """mqtt://HOST:PORT. The user and password are apart, since esp-mqtt cannot unescape them."""
    mqtt_user: str = ""
    mqtt_password: str = ""
    decisions: int = 0
    """1 if they go to the broker."""
    ca: str = ""
    """Certificates in PEM, which HTTPS and MQTT trust in the place of the public authorities."""
    wifi_ssid: str = ""
    wifi_password: str = ""
    device: str = ""
    """A board names itself after its MAC address."""

    def __post_init__(self) -> None:
        check_name(self.model)
        for name, most in MAX_BYTES.items():
            value = getattr(self, name)
            if not value.isprintable() or len(value.encode()) > most:
                what = name.replace("_", " ")
                raise InputError(f"a device's {what} must be printable, and at most {most} bytes")

    def entries(self) -> dict[str, str]:
        return {name: str(value) for name, value in msgspec.structs.asdict(self).items() if value}

    def environment(self) -> dict[str, str]:
        """How the host device takes them."""
        return {f"EDGEFED_ESP32_{name}": value for name, value in self.entries().items()}


def settings_from_state(
    state: ServerState,
    model: str,
    *,
    poll_s: float = DEFAULT_POLL_S,
    server: str | None = None,
    mqtt: str | None = None,
    decisions: bool = False,
    ca: Path | None = None,
) -> DeviceSettings:
    """The server's address, broker and broker's authority are server.toml's, unless given."""
    config = state.config
    if not 0.01 <= poll_s <= 86_400:
        raise InputError(f"cannot poll every {poll_s:g} s; give 0.01 to 86400")
    key, spare_key = (public_point(key).hex() for key in state.public_keys())
    settings = DeviceSettings(
        server=_server_url(server, config.model_port) if server else config.model_url,
        model=model,
        key=key,
        spare_key=spare_key,
        poll_ms=round(poll_s * 1000),
        token=config.read_token or "",
        decisions=int(decisions),
    )
    if broker := config.mqtt if mqtt is None else mqtt:
        settings = _with_broker(settings, broker)
    elif decisions:
        raise InputError("--decisions needs a broker; give --mqtt, or set `mqtt` in server.toml")
    secure_broker = settings.mqtt.startswith("mqtts:")
    if ca and not (secure_broker or settings.server.startswith("https:")):
        raise InputError("--ca would protect nothing; give --server https://… or --mqtt mqtts://…")
    ca = ca or broker_ca(broker or "")
    return msgspec.structs.replace(settings, ca=_certificates(ca)) if ca else settings


def _certificates(path: Path) -> str:
    """Written anew, so that a private key in the same file never reaches a board."""
    try:
        certificates = x509.load_pem_x509_certificates(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{path} holds no certificate in PEM") from None
    text = b"".join(each.public_bytes(Encoding.PEM) for each in certificates).decode()
    if len(text) > MAX_CA_BYTES:
        raise InputError(
            f"the certificates in {path} have {len(text):,} bytes, and a device holds "
            f"{MAX_CA_BYTES:,}; keep only the authorities that signed the server and the broker"
        )
    return text


def _address(given: str, ports: dict[str, int]) -> str | None:
    """SCHEME://HOST:PORT, with the first scheme and its port as defaults. None if it is wrong."""
    try:
        parts = urlsplit(given if "://" in given else f"{next(iter(ports))}://{given}")
        host, port = parts.hostname or "", parts.port or ports[parts.scheme]
    except (KeyError, ValueError):
        return None
    plain = parts.scheme in ports and not (parts.path.strip("/") or parts.query or parts.fragment)
    if not (plain and re.fullmatch(r"[\w.:-]+", host, re.ASCII)):
        return None
    return f"{parts.scheme}://{authority(host, port)}"


def _server_url(given: str, model_port: int) -> str:
    url = _address(given, {"http": 80 if "://" in given else model_port, "https": 443})
    if not url or "@" in given:
        raise InputError("give the server as HOST or HOST:PORT, with https:// for a TLS proxy")
    return url


def _with_broker(settings: DeviceSettings, given: str) -> DeviceSettings:
    given = given.partition("?ca=")[0]
    url = _address(given, _MQTT_PORTS)
    if not url:
        raise InputError("give the MQTT broker as mqtt://[user:password@]host[:port]")
    parts = urlsplit(given if "://" in given else f"//{given}")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    return msgspec.structs.replace(settings, mqtt=url, mqtt_user=user, mqtt_password=password)
