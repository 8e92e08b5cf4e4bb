"""The host device's MQTT client, which firmware_esp32/host/mqtt_relay.c drives through a socket."""

import socket
import ssl
import threading
from contextlib import suppress
from typing import Any, Self
from urllib.parse import urlsplit

from paho.mqtt.client import Client, MQTTMessage, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edgefed.esp32.settings import DeviceSettings

_LONGEST_WAIT_S = 5
_MOST_UNACKNOWLEDGED = 100


class BrokerRelay:
    """Leave it once the device has ended. What that has sent is then still delivered."""

    def __init__(self, settings: DeviceSettings) -> None:
        self._ours, self.device_end = socket.socketpair()
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        broker = urlsplit(settings.mqtt)
        if settings.mqtt_user:
            client.username_pw_set(settings.mqtt_user, settings.mqtt_password)
        if broker.scheme == "mqtts":
            client.tls_set_context(ssl.create_default_context(cadata=settings.ca or None))
        self._will = f"edgefed/esp32/{settings.device}/availability" if settings.decisions else None
        if self._will:
            client.will_set(self._will, "offline", qos=1, retain=True)
        client.on_connect = self._on_connect
        client.on_connect_fail = client.on_disconnect = lambda *_: self._tell(b"disconnected")
        client.on_message = self._on_message
        client.reconnect_delay_set(1, 10)
        client.connect_async(broker.hostname or "", broker.port or 0)
        self._obeying = threading.Thread(target=self._obey, daemon=True)

    def __enter__(self) -> Self:
        self._client.loop_start()
        self._obeying.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.device_end.close()
        self._obeying.join()
        if self._will:  # The broker sends no will for a client that says goodbye.
            self._wait_for(self._client.publish(self._will, "offline", qos=1, retain=True))
        self._client.disconnect()
        self._ours.close()

    def _on_connect(self, client: Client, _: Any, flags: Any, code: ReasonCode, *rest: Any) -> None:
        self._tell(b"disconnected" if code.is_failure else b"connected")

    def _on_message(self, client: Client, _: Any, message: MQTTMessage) -> None:
        word = message.payload[:15] if message.payload.isalpha() else b""
        self._tell(b"message %s %s" % (message.topic.encode(), word))

    def _tell(self, line: bytes) -> None:
        with suppress(OSError):
            self._ours.sendall(line + b"\n")

    def _obey(self) -> None:
        with suppress(OSError), self._ours.makefile("rb") as lines:
            for count, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    return
                verb, topic, *payload = line[:-1].split(b" ", 2)
                if verb == b"subscribe":
                    self._client.subscribe(topic.decode())
                    continue
                sent = self._client.publish(topic.decode(), payload[0], qos=1, retain=True)
                if count % _MOST_UNACKNOWLEDGED == 0:
                    self._wait_for(sent)

    def _wait_for(self, sent: MQTTMessageInfo) -> None:
        with suppress(RuntimeError, ValueError):  # Paho's words for a lost connection.
            sent.wait_for_publish(_LONGEST_WAIT_S)
