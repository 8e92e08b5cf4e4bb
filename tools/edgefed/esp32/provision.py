"""A device's settings as the image of an NVS partition."""

import io
import logging
import re
from urllib.parse import urlsplit

import msgspec
from esp_idf_nvs_partition_gen import nvs_partition_gen as nvs

from edgefed.esp32.partitions import read_partitions
from edgefed.esp32.settings import DeviceSettings
from edgefed_common.errors import InputError
from edgefed_server.config import authority, is_loopback, is_wildcard

log = logging.getLogger(__name__)

NAMESPACE = "edgefed"
_PAGE_BYTES = 4096


def for_a_board(settings: DeviceSettings, wifi_ssid: str, wifi_password: str) -> DeviceSettings:
    """Add the WiFi network, and check that a board on it could reach the server."""
    if not wifi_ssid:
        raise InputError("give the WiFi network's name with --wifi-ssid")
    if not re.fullmatch(r"|.{8,63}|[0-9a-fA-F]{64}", wifi_password):
        raise InputError("a WiFi password has 8 to 63 characters, or none for an open network")
    host = urlsplit(settings.server).hostname or ""
    if is_loopback(host) or is_wildcard(host):
        raise InputError(
            f"a board cannot reach the server at {host}; give its address on the WiFi network with "
            "--server, or set `advertise` and `host` in server.toml"
        )
    if ":" in host:
        raise InputError("the firmware uses IPv4; give such an address or a name with --server")
    broker, mqtt = urlsplit(settings.mqtt), settings.mqtt
    if broker.port and is_loopback(broker.hostname or ""):
        mqtt = f"{broker.scheme}://{authority(host, broker.port)}"
        log.info("The broker is on the server's machine, so boards will look for it at %s.", mqtt)
    return msgspec.structs.replace(
        settings, wifi_ssid=wifi_ssid, wifi_password=wifi_password, mqtt=mqtt
    )


def nvs_image(settings: DeviceSettings) -> bytes:
    image = io.BytesIO()
    # The generator adds the spare page that NVS needs.
    size_bytes = read_partitions()["settings"].size_bytes - _PAGE_BYTES
    with nvs.nvs_open(image, size_bytes, nvs.Page.VERSION2) as store:
        nvs.write_entry(store, NAMESPACE, "namespace", "", "")
        for name, value in settings.entries().items():
            nvs.write_entry(store, name, "data", "string", value)
    return image.getvalue()
