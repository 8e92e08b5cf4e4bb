"""`edgefed esp32 provision`, `flash` and `host`."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgefed.cli.esp32 import esp32
from edgefed.esp32 import flash
from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import DeviceSettings
from edgefed.local.fleet import EDGEFED
from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.config import ServerConfig
from edgefed_server.state import ServerState
from tests.firmware.bundles import assert_answers_as, bundle
from tests.firmware.nvs import read_nvs
from tests.firmware.programs import built


def invoke(*words, **options):
    result = CliRunner().invoke(esp32, list(map(str, words)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture
def state(tmp_path):
    broker = "mqtt://esp:p%40ss@localhost"
    config = ServerConfig(host="0.0.0.0", advertise="pi.local", read_token="sesame", mqtt=broker)
    return ServerState.create(tmp_path / "state", config)


@pytest.fixture
def provision(state, tmp_path):
    def run(*flags, password="open sesame"):
        out = tmp_path / "settings.bin"
        fixed = ["--name", "pets", "--wifi-ssid", "Shed", "--state-dir", state.path, "--out", out]
        result = invoke("provision", *fixed, *flags, input=f"{password}\n")
        assert not password or password not in result.output
        return out

    return run


def test_the_image_holds_the_servers_details_and_both_public_keys(provision, state):
    ssid, password = 'Caf\u00e9, "upstairs"', "#1, \u00fcber 'all' "
    image = provision("--wifi-ssid", ssid, password=password)
    points = [key.public_numbers() for key in state.public_keys()]
    assert read_nvs(image.read_bytes()) == {
        "format": "1",
        "server": "http://pi.local:8080",
        "model": "pets",
        "key": f"04{points[0].x:064x}{points[0].y:064x}",
        "spare_key": f"04{points[1].x:064x}{points[1].y:064x}",
        "poll_ms": "60000",
        "token": "sesame",
        "mqtt": "mqtt://pi.local:1883",
        "mqtt_user": "esp",
        "mqtt_password": "p@ss",
        "wifi_ssid": ssid,
        "wifi_password": password,
    }
    assert image.stat().st_size == 0x4000
    assert stat.S_IMODE(image.stat().st_mode) == 0o600


def test_the_firmware_works_with_what_the_image_holds(provision, state, server, tmp_path):
    values = read_nvs(provision("--mqtt", "", password="").read_bytes())
    assert values.keys().isdisjoint({"mqtt", "wifi_password"})
    settings = DeviceSettings(**values | {"server": f"http://{server.address}"})
    server.bundle = bundle(state.signing_key(), 1)
    with HostDevice(settings, tmp_path, program=built("host_device.sanitized")) as device:
        assert_answers_as(device, 1)
    newer = DeviceSettings(**values | {"server": settings.server, "format": 2})
    with (
        HostDevice(newer, tmp_path, program=built("host_device.sanitized")) as device,
        pytest.raises(EdgefedError, match="format is missing or wrong"),
    ):
        device.status()


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("192.0.2.7", "http://192.0.2.7:8080"),
        ("Models.example:81", "http://models.example:81"),
        ("http://models.example/", "http://models.example:80"),
        ("https://models.example", "https://models.example:443"),
    ],
)
def test_the_server_may_be_an_address_or_a_name(provision, given, url):
    assert read_nvs(provision("--server", given).read_bytes())["server"] == url


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--server", "127.0.0.1"), "a board cannot reach the server at 127.0.0.1"),
        (("--server", "[2001:db8::1]"), "uses IPv4"),
        (("--server", "ftp://models.example"), "HOST:PORT"),
        (("--mqtt", "", "--decisions"), "--decisions needs a broker"),
        (("--ca", __file__), "--ca would protect nothing"),
        (("--server", "https://pi.local", "--ca", __file__), "no certificate"),
        (("--server", "pi.local:99999"), "HOST:PORT"),
        (("--server", "two words"), "HOST:PORT"),
        (("--wifi-ssid", "\u00e9" * 17), "wifi ssid .* at most 32 bytes"),
        (("--wifi-password", "short"), "8 to 63 characters"),
        (("--name", "../Pets"), "cannot be named"),
        (("--mqtt", "http://broker"), "mqtt://"),
        (("--poll", "nan"), "cannot poll"),
    ],
)
def test_settings_that_could_not_work_are_refused(provision, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        provision(*flags)
    assert not (tmp_path / "settings.bin").exists()


@pytest.mark.parametrize(("chip", "bootloader_at"), [("esp32", 0x1000), ("esp32c3", 0)])
def test_flash_writes_each_part_at_its_offset(
    provision, tmp_path, monkeypatch, chip, bootloader_at
):
    """PlatformIO is stood in for, and the real esptool writes to a file instead of a port."""
    settings, sensor, merged = provision(), tmp_path / "mine.c", tmp_path / "merged.bin"
    sensor.write_text("/* mine */")
    monkeypatch.setenv("EDGEFED_CACHE", str(tmp_path / "cache"))

    def run_tool(module, *words):
        if module == "esptool":
            assert words[:5] == ("--chip", chip, "--port", "/dev/board", "write-flash")
            line = ["-m", module, *words[:2], "merge-bin", "-o", merged, *words[5:]]
            return subprocess.run([sys.executable, *line]).returncode
        project = Path(words[2])
        assert (project / "main" / "sensor.c").read_text() == "/* mine */"
        output = project / ".pio" / "build" / f"{chip}-tflite-micro"
        assert words[3:] == ("--environment", output.name)
        output.mkdir(parents=True)
        for name in ("bootloader", "partitions", "firmware"):
            (output / f"{name}.bin").write_bytes(name.encode() * 4)
        return 0

    monkeypatch.setattr(flash, "_run_tool", run_tool)
    monkeypatch.delenv("EDGEFED_OFFLINE")
    flags = ["--settings", settings, "--sensor", sensor, "--engine", "tflite-micro"]
    invoke("flash", "--chip", chip, "--port", "/dev/board", *flags)
    image = merged.read_bytes()
    found = [image.find(part) for part in (b"bootloader", b"partitions", b"firmware")]
    assert found == [bootloader_at, 0x8000, 0x20000]
    assert image[0x10000:0x14000] == settings.read_bytes()


def test_flash_builds_a_users_project_and_follows_its_partitions(provision, tmp_path, monkeypatch):
    project, lines = tmp_path / "pump", []
    invoke("new", project)
    table = project / "partitions.csv"
    table.write_text(table.read_text().replace("0x10000,  0x4000", "108K, 16K  # moved"))
    (project / ".pio" / "build" / "esp32c3").mkdir(parents=True)
    monkeypatch.setattr(flash, "_run_tool", lambda *words: lines.append(words))
    monkeypatch.delenv("EDGEFED_OFFLINE")

    invoke("flash", "--chip", "esp32c3", "--project", project, "--settings", image := provision())

    build, write = lines
    assert str(project) in build
    assert write[write.index(str(image)) - 1] == "0x1b000"


@pytest.mark.parametrize("offline", ["1", "true"])
def test_flash_stops_before_building_without_settings_or_downloads(
    provision, tmp_path, monkeypatch, offline
):
    monkeypatch.setenv("EDGEFED_OFFLINE", offline)
    monkeypatch.setattr(flash, "_run_tool", lambda *line: pytest.fail(f"it ran {line}"))
    with pytest.raises(InputError, match="edgefed esp32 provision"):
        invoke("flash", "--chip", "esp32", "--settings", tmp_path / "absent.bin")
    with pytest.raises(EdgefedError, match="EDGEFED_OFFLINE"):
        invoke("flash", "--chip", "esp32", "--settings", provision())


def run_host(state, rows, name="pets"):
    built("host_device")
    flags = ["--name", name, "--state-dir", state.path, "--flash", state.path / "flash"]
    line = [*EDGEFED, "esp32", "host", *flags]
    return subprocess.run(line, input=rows, capture_output=True, text=True)


@pytest.fixture
def served(server, tmp_path):
    return ServerState.create(tmp_path / "plain", ServerConfig(model_port=server.server_port))


def test_host_fails_on_a_piped_row_that_gets_no_prediction(server, served):
    server.bundle = bundle(served.signing_key(), 3)
    ran = run_host(served, "b,a\n20,2\n29,oops\n")
    answers = list(map(json.loads, ran.stdout.splitlines()))
    assert (ran.returncode, answers[0]["label"]) == (2, "cat")
    assert f"1 line got no prediction; the first: {answers[1]['error']}" in ran.stderr


def test_host_fails_on_a_piped_file_without_a_model(served):
    ran = run_host(served, "20,2\n")
    assert ran.returncode == 1
    assert "got no model" in ran.stderr


def test_host_refuses_a_mistyped_name(served):
    (served.models_folder / "pets").mkdir(parents=True)
    (served.models_folder / "pets" / "index.json").touch()
    ran = run_host(served, "20,2\n", name="pest")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "did you mean 'pets'" in ran.stderr


def test_host_classifies_a_piped_file(server, served):
    server.bundle = bundle(served.signing_key(), 3)
    ran = run_host(served, "b,a\n20,2\n29,0\n")
    assert ran.returncode == 0, ran.stderr
    assert [json.loads(line)["label"] for line in ran.stdout.splitlines()] == ["cat", "dog"]
    assert json.loads(ran.stderr.splitlines()[0])["version"] == 3
