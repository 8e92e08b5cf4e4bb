"""Telling an MQTT broker of new versions, rounds and devices. Nothing here waits for the broker.

Every topic is retained and holds a state, not a history. So nothing is queued while the broker is
away: the present state of each topic is sent when it is back.
"""

import fcntl
import logging
import secrets
import ssl
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, unquote, urlsplit

import msgspec
from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.events import Event, Finished, RoundDone, Started, Waiting
from edgefed_server.registry.catalog import Catalog
from edgefed_server.registry.versions import BUNDLES, Version

log = logging.getLogger(__name__)

FORMAT = 1
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_WATCH_EVERY_S = 0.25
_LONGEST_WAIT_S = 3
_MOST_UNACKNOWLEDGED = 200


class MqttSink:
    """The daemon's connection. It watches the registry, whichever process changes that."""

    def __init__(self, url: str, catalog: Catalog, fingerprint: bytes) -> None:
        # With the same id, the broker ends an old connection, and sends its will, before this one.
        self._client = _client(url, fingerprint[:6].hex())
        self._client.will_set("edgefed/server", _payload(online=False), qos=1, retain=True)
        self._client.on_connect = self._on_connect
        unverified = ", or its certificate cannot be verified" if url.startswith("mqtts:") else ""
        self._client.on_connect_fail = lambda *_: self._warn(f"it cannot be reached{unverified}")
        self._catalog = catalog
        self._lock = threading.Lock()
        self._retained = {
            "edgefed/server": _payload(online=True),
            "edgefed/training": _payload(status="idle"),
        }
        self._unsent: set[str] = set()
        self._announced: dict[str, int] = {}
        self._rounds: int | None = None
        self._warned = False
        self._reconnected = threading.Event()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="mqtt", daemon=True)

    def start(self) -> None:
        self._watcher.start()
        self._client.loop_start()

    def close(self) -> None:
        self._closing.set()
        if self._watcher.is_alive():
            self._watcher.join()
        _wait_for(self._set("edgefed/server", _payload(online=False)))
        # paho's thread then ends by itself. `loop_stop` would wait out an attempt to connect.
        self._client.disconnect()

    def device(self, name: str, online: bool) -> None:
        self._set(f"edgefed/devices/{quote(name, safe='')}", _payload(name=name, online=online))

    def tell(self, event: Event) -> None:
        match event:
            case Waiting():
                self._training("waiting", present=len(event.present), needed=event.needed)
            case Started():
                self._rounds = event.rounds
                self._training("training", rounds=event.rounds)
            case RoundDone():
                figures = msgspec.structs.asdict(event.record)
                self._training("training", rounds=self._rounds, epsilon=event.epsilon, **figures)
            case Finished(summary=summary):
                self._training(summary.status, round=summary.rounds_run, reason=summary.reason)

    def failed(self, reason: str) -> None:
        """A training session ended without a `Finished`."""
        self._training("failed", reason=reason)

    def _training(self, status: str, **figures: object) -> None:
        self._set("edgefed/training", _payload(status=status, **figures))

    def _set(self, topic: str, payload: bytes) -> MQTTMessageInfo | None:
        with self._lock:
            self._retained[topic] = payload
            return self._send(topic)

    def _send(self, topic: str) -> MQTTMessageInfo | None:
        """Call with the lock held. What cannot go now is left for the watcher to send."""
        self._unsent.add(topic)
        if not self._client.is_connected():
            return None
        sent = self._client.publish(topic, self._retained[topic], qos=1, retain=True)
        if sent.rc == MQTTErrorCode.MQTT_ERR_SUCCESS:
            self._unsent.remove(topic)
        return sent

    def _on_connect(self, client: Client, _: Any, flags: Any, code: ReasonCode, *rest: Any) -> None:
        if code.is_failure:
            self._warn(f"it refused the connection ({code})")
        else:
            self._warned = False
            self._reconnected.set()

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            log.warning(
                "Nothing is sent to the MQTT broker: %s. It is tried again every few seconds.",
                cause,
            )

    def _watch(self) -> None:
        with _announcer_file(self._catalog) as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            while not self._closing.wait(_WATCH_EVERY_S):
                self._announce_new_versions()
                self._send_the_rest()
            self._announce_new_versions()

    def _send_the_rest(self) -> None:
        with self._lock:
            if self._reconnected.is_set():  # The broker may have forgotten everything.
                self._reconnected.clear()
                self._unsent.update(self._retained)
            for topic in list(self._unsent):
                self._send(topic)

    def _announce_new_versions(self) -> None:
        for name in self._catalog.names():
            with suppress(EdgefedError, OSError):  # The provider reports a damaged registry.
                number = self._catalog.known(name).live.version
                if self._announced.get(name) != number:
                    self._set(*_notice(self._catalog.version(name, number)))
                    self._announced[name] = number


def announce(url: str, catalog: Catalog, version: Version) -> bool:
    """Send a command's notice, unless a daemon is there to. Returns whether one of them has it."""
    with _announcer_file(catalog) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    client, answered = _client(url), threading.Event()
    client.on_connect = lambda *_: answered.set()
    client.on_connect_fail = lambda *_: answered.set()
    client.loop_start()
    try:
        if not answered.wait(_LONGEST_WAIT_S) or not client.is_connected():
            return False
        return _wait_for(client.publish(*_notice(version), qos=1, retain=True))
    finally:
        client.disconnect()


def _announcer_file(catalog: Catalog) -> IO[str]:
    """A running sink holds a lock on this."""
    catalog.path.mkdir(parents=True, exist_ok=True)
    return (catalog.path / ".announcer").open("w")


def _notice(version: Version) -> tuple[str, bytes]:
    served = {file: version.file_for(file) is not None for file in BUNDLES.values()}
    payload = _payload(name=version.name, version=version.version, **served)
    return f"edgefed/models/{version.name}", payload


def _payload(**fields: object) -> bytes:
    return msgspec.json.encode({"format": FORMAT, **fields})


def check_broker(url: str) -> None:
    """Refuse a malformed URL. Nothing is contacted."""
    _client(url)


def broker_ca(url: str) -> Path | None:
    """The private authority that the URL names, as in mqtts://host?ca=/etc/ca.pem."""
    query = url.rpartition("@")[2].partition("?")[2]
    if not query.startswith("ca="):
        return None
    path = Path(unquote(query.removeprefix("ca=")))
    if not (url.startswith("mqtts:") and path.is_absolute()):
        raise InputError("a broker's ?ca= needs mqtts://, and the whole path of a file")
    return path


def _client(url: str, identity: str | None = None) -> Client:
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}")
        port = parts.port or _PORTS[parts.scheme]
        if parts.scheme not in _PORTS or not parts.hostname or parts.path.strip("/"):
            raise ValueError
        parts.hostname.encode("idna")
    except (ValueError, KeyError):
        # The URL is not repeated, since it may hold a password.
        raise InputError(
            "give the MQTT broker as mqtt://[user:password@]host[:port], or mqtts:// for TLS"
        ) from None
    authority = broker_ca(url)
    client = Client(
        CallbackAPIVersion.VERSION2, client_id=f"edgefed-{identity or secrets.token_hex(6)}"
    )
    if parts.username:
        client.username_pw_set(unquote(parts.username), unquote(parts.password or ""))
    if parts.scheme == "mqtts":
        try:
            client.tls_set_context(ssl.create_default_context(cafile=authority))
        except OSError:
            raise InputError(f"the broker's ?ca={authority} is no file of certificates") from None
    client.max_queued_messages_set(_MOST_UNACKNOWLEDGED)
    client.reconnect_delay_set(1, 15)
    client.connect_async(parts.hostname, port, keepalive=30)
    return client


def _wait_for(sent: MQTTMessageInfo | None) -> bool:
    if sent is None:
        return False
    try:
        sent.wait_for_publish(_LONGEST_WAIT_S)
        return sent.is_published()
    except (RuntimeError, ValueError):  # paho's words for a lost connection and a full queue.
        return False
