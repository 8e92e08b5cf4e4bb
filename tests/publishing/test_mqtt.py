import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, closing

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from edgefed_common.errors import InputError
from edgefed_server.events import RoundDone
from edgefed_server.provider.mqtt import MqttSink, announce
from edgefed_server.records import RoundRecord
from tests.fleet.stage import Background, Wire
from tests.publishing.models import command, finished_run, free_port, model, until

pytestmark = pytest.mark.programs("mosquitto")


class Broker:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.port = folder, stack, free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, access="allow_anonymous true"):
        config = self.folder / "mosquitto.conf"
        # Started as root, it would otherwise become a user that cannot read the test's files.
        config.write_text(f"listener {self.port} 127.0.0.1\nuser root\n{access}\n")
        program = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
        self.process = subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL)
        self.stack.enter_context(self.process)
        self.stack.callback(self.process.kill)
        until(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    def subscribe(self, *login, topics="edgefed/#"):
        """The messages of a new subscriber, as they come."""
        messages, client = [], Client(CallbackAPIVersion.VERSION2)
        subscribed = threading.Event()
        if login:
            client.username_pw_set(*login)
        client.on_connect = lambda *_: client.subscribe(topics, qos=1)
        client.on_message = lambda _, __, message: messages.append(message)
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.loop_start()
        self.stack.callback(client.disconnect)
        assert subscribed.wait(60)
        return messages


def heard(messages, topic, **fields):
    def matching():
        for message in list(messages):
            if message.topic == topic and fields.items() <= json.loads(message.payload).items():
                return message
        return None

    return until(matching)


def round_done(number):
    record = RoundRecord(
        round=number, clients_ok=2, clients_failed=0, bytes_up=1, bytes_down=1, round_seconds=1.0
    )
    return RoundDone(record, [], None, None)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def background():
    with closing(Background()) as loop:
        yield loop


@pytest.fixture
def broker(tmp_path, stack):
    return Broker(tmp_path, stack)


@pytest.fixture
def sink(state, registry, stack):
    def start(url):
        started = stack.enter_context(closing(MqttSink(url, registry, state.fingerprint())))
        started.start()
        return started

    return start


def test_versions_rounds_and_devices_are_announced_and_retained(broker, sink, registry):
    broker.start()
    messages, running = broker.subscribe(), sink(broker.url)
    heard(messages, "edgefed/server", online=True)
    for number in (1, 2):
        registry.publish("pets", model(number))
        heard(messages, "edgefed/models/pets", format=1, name="pets", version=number, bundle=True)
    running.tell(round_done(4))
    running.device("shed/#+", online=True)
    heard(messages, "edgefed/training", status="training", round=4, clients_ok=2)
    heard(messages, "edgefed/devices/shed%2F%23%2B", name="shed/#+", online=True)
    running.close()
    late = broker.subscribe()
    assert heard(late, "edgefed/models/pets", version=2).retain
    heard(late, "edgefed/server", online=False)


@pytest.mark.slow
def test_a_broker_that_was_down_or_lost_its_memory_gets_the_present_state(
    broker, sink, registry, caplog
):
    running = sink(broker.url)
    registry.publish("pets", model())
    for number in range(1000):
        running.tell(round_done(number))
    until(lambda: "MQTT" in caplog.text)
    for _ in range(2):
        broker.start()
        messages = broker.subscribe()
        heard(messages, "edgefed/models/pets", version=1)
        assert json.loads(heard(messages, "edgefed/training").payload)["round"] == 999
        broker.process.kill()
        broker.process.wait()


def test_a_broker_that_hangs_holds_up_nothing(broker, sink):
    broker.start()
    messages, running = broker.subscribe(), sink(broker.url)
    heard(messages, "edgefed/server", online=True)
    broker.process.send_signal(signal.SIGSTOP)
    for number in range(1000):  # More than is ever queued.
        running.tell(round_done(number))
    broker.process.send_signal(signal.SIGCONT)
    heard(messages, "edgefed/training", round=999)


def test_the_will_of_an_old_connection_never_marks_a_live_server_offline(broker, sink, background):
    broker.start()
    messages = broker.subscribe()
    with closing(Wire(background, broker.port)) as wire:
        sink(f"mqtt://127.0.0.1:{wire.port}")._client._reconnect_on_failure = False
        heard(messages, "edgefed/server", online=True)
        wire.silent = True  # The power is cut, and the broker has yet to notice.
        running = sink(broker.url)
        running.device("pi", online=True)
        heard(messages, "edgefed/devices/pi")
    running.device("later", online=True)
    heard(messages, "edgefed/devices/later")
    states = until(lambda: online_states(messages)[2:] and online_states(messages))
    assert states == [True, False, True]


def online_states(messages):
    return [json.loads(m.payload)["online"] for m in messages if m.topic == "edgefed/server"]


def test_a_password_is_sent_and_a_wrong_one_is_reported(broker, sink, tmp_path, caplog):
    passwords = tmp_path / "passwords"
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "pi", "p@ss/1"], check=True)
    broker.start(f"password_file {passwords}")
    sink(f"mqtt://pi:wrong@127.0.0.1:{broker.port}")
    until(lambda: "Not authorized" in caplog.text)
    sink(f"mqtt://pi:p%40ss%2F1@127.0.0.1:{broker.port}")
    heard(broker.subscribe("pi", "p@ss/1"), "edgefed/server", online=True)


@pytest.mark.programs("openssl")
def test_mqtts_talks_only_to_a_broker_that_it_can_verify(
    broker, sink, tmp_path, monkeypatch, caplog
):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=broker"
    )
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    secure = f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}"
    broker.start(f"allow_anonymous true\n{secure}")
    messages = broker.subscribe()
    sink(f"mqtts://127.0.0.1:{port}")
    until(lambda: "certificate" in caplog.text)
    assert messages == []
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    sink(f"mqtts://127.0.0.1:{port}")
    heard(messages, "edgefed/server", online=True)


@pytest.mark.slow
def test_a_command_announces_for_itself_when_no_daemon_runs(broker, state, registry, tmp_path):
    assert not announce(broker.url, registry, registry.publish("pets", model()))
    broker.start()
    config = state.path / "server.toml"
    config.write_text(config.read_text().replace('mqtt = ""', f'mqtt = "{broker.url}"'))
    done = command(state, "publish", finished_run(tmp_path / "run"), "--name", "pets")
    assert (done.returncode, done.stderr) == (0, "")
    assert heard(broker.subscribe(), "edgefed/models/pets", version=2).retain


@pytest.mark.parametrize(
    "url",
    ["http://127.0.0.1:1", "mqtt://", "mqtt://u:secret@127.0.0.1:x", "mqtt://127.0.0.1/topic"],
)
def test_a_wrong_url_is_refused_without_repeating_its_password(registry, url):
    with pytest.raises(InputError, match="mqtt://") as refusal:
        MqttSink(url, registry, b"server")
    assert "secret" not in str(refusal.value)
