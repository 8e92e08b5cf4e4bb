import base64

import pytest
from prometheus_client.parser import text_string_to_metric_families

from edgefed_common.errors import EdgefedError
from tests.views.staged import MARKUP, ask, make_busy, staged

GUARDED = ("/", "/metrics", "/runs/1/report.html")


@pytest.fixture
def stage(tmp_path):
    with staged(tmp_path) as stage:
        make_busy(stage)
        yield stage


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


def test_metrics_give_what_was_measured_and_nothing_else(stage):
    families = text_string_to_metric_families(ask(stage, "/metrics").text)
    samples = {
        (sample.name.removeprefix("edgefed_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    classes = stage.registry.live("pets").schema.classes
    expected = {
        ("device_online", "north"): 1,
        ("device_online", "south"): 0,
        ("device_online", MARKUP): 1,
        ("device_online", "stolen"): None,
        ("device_ram_bytes", "north"): 88_000_000,
        ("device_temperature_celsius", "north"): 61,
        ("device_temperature_celsius", "south"): None,
        ("sessions_running",): 1,
        ("session_round",): 12,
        ("session_epsilon",): 3,
        ("model_live_version", "pets"): 2,
        ("model_esp32s", "pets", "2"): 12,
        ("model_esp32s", "pets", "77"): None,
        ("model_esp32s", "pets", "other"): 2,
        ("esp32_answers_total", "pets", "2"): 200,
        ("esp32_answers_total", "pets", "77"): None,
        ("esp32_suspect_answers_total", "pets", "2"): 50,
        ("esp32_alarms_total", "pets", "2"): None,
        ("esp32_class_answers_total", classes[1], "pets", "2"): 40,
        ("esp32_inference_seconds_total", "pets", "2"): 0.4,
        ("esp32_suspect_devices", "pets", "2"): 1,
        ("esp32_crashed_devices", "pets", "2"): 1,
        ("esp32_least_free_bytes", "pets", "2"): 9000,
        ("schedule_last_success", "pets"): 0,
        ("problems",): 1,
    }
    assert {key: samples.get(key) for key in expected} == expected


def test_beyond_loopback_all_but_health_ask_for_the_admin_secret(tmp_path):
    with staged(tmp_path, admin_host="0.0.0.0") as stage:
        make_busy(stage)
        secret = stage.state.admin_secret()
        for path in GUARDED:
            assert ask(stage, path).headers["WWW-Authenticate"].startswith("Basic")
            for wrong in ("", "Bearer ", "Bearer é", "Basic é", "Basic a", basic(secret[:-1])):
                assert ask(stage, path, Authorization=wrong).status == 401
            for right in (f"Bearer {secret}", basic(secret)):
                assert ask(stage, path, Authorization=right).status == 200
        assert ask(stage, "/health").text == "ok\n"


def test_on_loopback_only_another_host_name_needs_the_secret(stage):
    for host in ("localhost:9000", "127.0.0.1", "[::1]:8081"):
        assert ask(stage, "/", Host=host).status == 200
    for host in ("dashboard.example", "127.0.0.1.example", "x:y"):
        assert ask(stage, "/", Host=host).status == 401
    secret = basic(stage.state.admin_secret())
    assert ask(stage, "/", Host="dashboard.example", Authorization=secret).status == 200


def test_nothing_can_be_changed(stage):
    assert {ask(stage, path, "POST").status for path in GUARDED} == {405}


def test_only_a_listed_runs_own_report_is_served(stage):
    assert "sandbox" in ask(stage, "/runs/1/report.html").headers["Content-Security-Policy"]
    for run in ("2", "99", "..%2Fstate"):
        assert ask(stage, f"/runs/{run}/report.html").status == 404
    report = stage.path / "monday" / "report.html"
    report.unlink()
    report.symlink_to(stage.state.path / "admin-secret")
    assert ask(stage, "/runs/1/report.html").status == 404


def test_health_fails_without_detail_when_the_state_cannot_be_read(stage):
    stage.status = EdgefedError("server.sqlite is damaged")
    health = ask(stage, "/health")
    assert (health.status, health.text) == (503, "unhealthy\n")
    assert "server.sqlite is damaged" in ask(stage, "/").text
