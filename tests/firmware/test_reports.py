"""What a device tells of its decisions: counts in its polls, and messages to a broker."""

import json
import ssl
import subprocess
from contextlib import ExitStack

import jinja2
import pytest
from msgspec.structs import replace
from paho.mqtt import publish

from edgefed.esp32.host import HostDevice
from edgefed.esp32.provision import nvs_image
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import wait_until
from edgefed_server.provider.counts import Counts, read_counts
from edgefed_server.provider.mqtt import announce
from edgefed_server.provider.polls import read_poll
from edgefed_server.registry.registry import Registry
from tests.firmware.bundles import SCHEMA, assert_answers_as, bundle
from tests.firmware.mock_server import MockServer
from tests.firmware.programs import built
from tests.publishing.models import free_port, model
from tests.publishing.test_mqtt import Broker

DECISIONS, AVAILABILITY = (
    f"edgefed/esp32/esp32-test/{end}" for end in ("decision", "availability")
)
CONFIG = "homeassistant/{}/edgefed_esp32-test_{}/config".format
ENTITIES = {
    CONFIG("sensor", "label"),
    CONFIG("sensor", "confidence"),
    CONFIG("binary_sensor", "suspect"),
}


@pytest.fixture
def reports(run_rig, monkeypatch):
    monkeypatch.setenv("EDGEFED_ESP32_decisions", "1")
    monkeypatch.setenv("EDGEFED_ESP32_device", "a.b" + "c" * 61)
    return lambda *words: run_rig("reports", *words)


@pytest.fixture
def broker(tmp_path):
    with ExitStack() as stack:
        yield Broker(tmp_path, stack)


def numbers(messages):
    return [one["payload"]["number"] for one in messages if one["topic"].endswith("/decision")]


def test_the_host_device_reports_its_counts_when_its_input_ends(start_device, server, state):
    server.bundle = bundle(state.signing_key(), 1)
    with start_device(poll_s=3600) as device:
        device.process.communicate("0,29\n1,20\n")
    _, counts = read_counts(server.exchanges[-1][0]["x-edgefed-counts"])
    assert counts.answers == 2


def test_a_poll_carries_the_counts_of_the_live_version_alone(run_rig, state):
    key, broken = state.signing_key(), replace(SCHEMA, features=("a", "broken"))
    first = (bundle(key, 1, schema=broken), "poll", "sense", "feed=0,29\n1,20\nwrong\n")
    *_, before, _, after, _ = run_rig("scripted", *first, bundle(key, 2), "headers", "poll", "poll")
    before = read_poll("pets", before | {"X-Edgefed-Device": "a"})
    assert replace(before.counts, time_us=0) == Counts(3, 1, classes={0: 2, 1: 1})
    assert (before.suspect_feature, before.free_heap_bytes, before.reset) == (
        "broken",
        123456,
        "brownout",
    )
    series, counts = read_counts(after["X-Edgefed-Counts"])
    assert (counts, after["X-Edgefed-Suspect"]) == (Counts(), "")
    assert series != before.series


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["value", "pending", "value"], Counts(2, 0, 20, total=-5)),
        (["anomaly"] * 3, Counts(3, 3, 30, alarms=3, total=3.75)),
        (["label"] * 40, Counts(40, 0, 400, classes=dict.fromkeys(range(32), 1))),
    ],
)
def test_the_server_reads_the_counts_of_each_kind(reports, words, expected):
    assert read_counts(*reports(*words, "counts")) == (0, expected)


@pytest.mark.parametrize(
    ("kind", "word", "states"),
    [
        (1, "label", {"Label": "cat", "Confidence": "0.0", "Suspect input": "OFF"}),
        (2, "value", {"Value": "-2.5", "Suspect input": "OFF"}),
        (3, "anomaly", {"Score": "1.25", "Anomaly": "ON", "Suspect input": "ON"}),
    ],
)
def test_home_assistants_templates_find_each_kinds_state(reports, kind, word, states):
    *configs, _, decision = reports(f"discover={kind}", word, "connect", "send")
    made, shown = [config["payload"] for config in configs if config["payload"]], {}
    for config in made:
        template = jinja2.Template(config["value_template"], undefined=jinja2.StrictUndefined)
        shown[config["name"]] = template.render(value_json=decision["payload"])
        assert config["state_topic"] == decision["topic"]
        assert (config["name"] in ("Confidence", "Value", "Score")) == ("state_class" in config)
    assert shown == states
    assert len({config["unique_id"] for config in made}) == len(made)
    assert all("." not in config["topic"] for config in configs)


def test_a_long_outage_drops_the_oldest_decisions_and_counts_them(reports):
    *sent, dropped = reports(*["label"] * 200, "send", "connect", "send", "dropped")
    assert 100 < dropped < 160
    assert numbers(sent) == list(range(dropped + 1, 201))


@pytest.mark.parametrize("refused", [1, 2, 3])
def test_what_a_busy_client_refuses_is_sent_later_and_in_order(reports, refused):
    sent = reports("label", "label", "connect", f"busy={refused}", "send")
    assert (sent[0]["topic"].endswith("/availability"), numbers(sent)) == (True, [1, 2])


def test_a_decision_with_too_many_suspects_for_a_message_names_the_first(reports):
    *_, decision = reports("crowded", "connect", "send")
    assert decision["payload"]["suspect"] == [f"column{n:03}" for n in range(75)]


def heard(messages, topic, count=1):
    def payloads():
        found = [message.payload.decode() for message in list(messages) if message.topic == topic]
        return found if len(found) >= count else None

    return wait_until(payloads, f"{count} on {topic}", 60)


def assert_introduced(messages):
    assert heard(messages, AVAILABILITY)[-1] == "online"
    for topic in ENTITIES:
        config = json.loads(heard(messages, topic)[0])
        assert (config["state_topic"], config["availability_topic"]) == (DECISIONS, AVAILABILITY)
    assert {m.topic for m in messages if m.topic.endswith("/config") and m.payload} == ENTITIES


@pytest.mark.programs("mosquitto")
def test_decisions_and_discovery_reach_a_broker_and_survive_its_restart(
    broker, start_device, server, state
):
    broker.start()
    server.bundle, messages = bundle(state.signing_key(), 1), broker.subscribe(topics="#")
    with start_device(mqtt=broker.url, decisions=1) as device:
        answer = device.ask("2,?")
        assert answer["suspect"] == ["b"]
        assert json.loads(heard(messages, DECISIONS)[0]) == answer | {"number": 1, "format": 1}
        assert_introduced(messages)

        for lines, last in (([], 1), (["0,29", "0,28"], 3)):
            broker.stop()  # It keeps nothing on disk.
            wait_until(lambda: device.ask("status")["mqtt"] == "not connected", "the loss", 60)
            answer = [answer, *map(device.ask, lines)][-1]
            broker.start()
            messages = broker.subscribe(topics="#")
            expected = answer | {"number": last, "format": 1}
            wait_until(
                lambda m=messages, e=expected: e in map(json.loads, heard(m, DECISIONS)), "it", 60
            )
            assert_introduced(messages)

        before = len(heard(messages, CONFIG("sensor", "label")))
        publish.single("homeassistant/status", "online", 1, hostname="127.0.0.1", port=broker.port)
        heard(messages, CONFIG("sensor", "label"), before + 1)
    wait_until(lambda: heard(messages, AVAILABILITY)[-1] == "offline", "its going", 60)


@pytest.mark.programs("mosquitto")
def test_every_piped_row_is_sent_and_nothing_is_without_the_request(
    broker, start_device, server, state
):
    broker.start()
    server.bundle, messages = bundle(state.signing_key(), 1), broker.subscribe(topics="#")
    for decisions in (0, 1):
        with start_device(mqtt=broker.url, decisions=decisions) as device:
            device.process.communicate("1,21\n" * 300)
    sent = [json.loads(payload)["number"] for payload in heard(messages, DECISIONS, 300)]
    assert sent == list(range(1, 301))


@pytest.fixture(scope="module")
def authorities(tmp_path_factory):
    """`ca.pem` signed `host.pem`, which is for localhost. `other.pem` signed nothing."""
    folder = tmp_path_factory.mktemp("authorities")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, more in (
        ("ca", ""),
        ("other", ""),
        ("host", f"{leaf} -addext subjectAltName=DNS:localhost"),
    ):
        line = f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        subprocess.run(line.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.programs("openssl")
@pytest.mark.parametrize(
    ("host", "ca", "trusted"),
    [
        ("localhost", "ca", True),
        ("localhost", "other", False),
        ("localhost", None, False),
        ("127.0.0.1", "ca", False),
    ],
)
def test_https_trusts_the_given_authority_for_the_right_name_alone(
    authorities, state, tmp_path, host, ca, trusted
):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authorities / "host.pem", authorities / "host.key")
    with MockServer(tls) as server:
        server.bundle, url = bundle(state.signing_key(), 1), f"https://{host}:{server.server_port}"
        settings = settings_from_state(
            state, "pets", server=url, ca=ca and authorities / f"{ca}.pem"
        )
        with HostDevice(settings, tmp_path, program=built("host_device.sanitized")) as device:
            if trusted:
                assert_answers_as(device, 1)
            else:
                assert (device.status().poll, server.exchanges) == ("certificate not trusted", [])


@pytest.mark.programs("openssl", "mosquitto")
def test_the_server_and_the_device_trust_a_brokers_private_authority(
    authorities, broker, server, state, tmp_path
):
    port, files = free_port(), f"certfile {authorities}/host.pem\nkeyfile {authorities}/host.key"
    broker.start(f"allow_anonymous true\nlistener {port} 127.0.0.1\n{files}")
    server.bundle, messages = bundle(state.signing_key(), 1), broker.subscribe()
    registry = Registry(state.models_folder, state.signing_key)
    version = registry.publish("pets", model())
    for ca, expected in (("other", "not connected"), ("ca", "connected")):
        url = f"mqtts://localhost:{port}?ca={authorities}/{ca}.pem"
        assert announce(url, registry, version) == (ca == "ca")
        settings = settings_from_state(
            state, "pets", server=server.address, mqtt=url, decisions=True
        )
        with HostDevice(settings, tmp_path, "esp32-test", built("host_device.sanitized")) as device:
            assert device.ask("status")["mqtt"] == expected
            device.process.communicate("1,21\n")
    assert json.loads(heard(messages, DECISIONS)[0])["label"] == "cat"


@pytest.mark.programs("openssl")
def test_a_key_beside_the_certificates_stays_off_the_board(authorities, state, tmp_path):
    parts = [(authorities / name).read_text() for name in ("ca.key", *["ca.pem"] * 6)]
    (path := tmp_path / "both.pem").write_text("".join(parts))
    settings = settings_from_state(state, "pets", server="https://pi.local", ca=path)
    assert settings.ca == "".join(parts[1:])
    assert settings.ca.encode() in nvs_image(settings)
