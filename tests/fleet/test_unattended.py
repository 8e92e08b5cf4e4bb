"""A deployment over time: schedules, a day of bad labels, a lost disk, a change of key."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.sensor_logs import SensorLog, draw
from edgefed_agent.state import AgentState
from edgefed_server.registry.catalog import Catalog
from tests.fleet.runs import table, train
from tests.fleet.test_commands import in_process

pytestmark = pytest.mark.slow

AGENTS = ("pi-0", "pi-1")


@pytest.fixture
def site(tmp_path):
    """Each agent trains on its newest 1,000 rows."""
    with LocalFleet(tmp_path, quiet_after_s=2) as fleet:
        fleet.logs = [SensorLog(tmp_path / f"{name}.csv", n, 1000) for n, name in enumerate(AGENTS)]
        paths = [log.path for log in fleet.logs]
        fleet.add_agents(dict(zip(AGENTS, paths, strict=True)), "--max-rows", "1000")
        yield fleet
        assert "Traceback" not in fleet.log("server")


def a_day(site, *flags, mislabelled=False):
    """The logs grow, and the schedule runs. Storing it again makes it due at once."""
    for log in site.logs:
        log.grow(1000, mislabelled=mislabelled)
    before = len(site.admin.status().past)
    flags = ("--every", "24h", "--name", "line", "--rounds", 5, "--min-clients", 2, *flags)
    assert in_process(site.state.path, "train", *flags).exit_code == 0
    wait_until(lambda: len(site.admin.status().past) > before, "the scheduled run")
    return site.admin.status().past[0]


def assert_agents_predict_with(site, run):
    for name in AGENTS:
        kept = AgentState(site.folder / "agents" / name).model().tflite
        assert kept == Path(run.folder, "model.float32.tflite").read_bytes()


def test_a_schedule_builds_on_the_live_model_and_a_monitor_hears_of_each_kind_of_trouble(site):
    catalog = Catalog(site.state.models_folder)
    first = a_day(site)
    assert first.published == 1
    assert re.fullmatch(
        r"line/\d{4}-\d\d-\d\dT\d{6}Z-1",
        str(Path(first.folder).relative_to(site.state.runs_folder)),
    )
    assert in_process(site.state.path, "status").exit_code == 0
    (listed,) = json.loads(in_process(site.state.path, "schedules", "--json").stdout)
    assert listed["due"] == pytest.approx(first.submitted + 86400, abs=60)

    bad = a_day(site, mislabelled=True)
    assert (bad.published, catalog.live("line").version) == (None, 1)
    assert_agents_predict_with(site, first)
    status = in_process(site.state.path, "status")
    assert status.exit_code == 1
    assert bad.held_back in status.stdout.splitlines()[0]

    good = a_day(site)
    assert good.published == 2
    assert_agents_predict_with(site, good)
    assert float(table(good.folder, "metrics.csv")[0]["client_accuracy"]) > 0.9, "round 0"
    first = catalog.version("line", 1).schema
    assert replace(catalog.live("line").schema, ranges=first.ranges) == first
    assert in_process(site.state.path, "status").exit_code == 0

    site.kill_agent("pi-1")
    assert a_day(site, "--set", "wait_timeout_s=3").state == "failed"
    wait_until(
        lambda: any("pi-1" in text for text in site.admin.status().problems[1:]), "pi-1 to be quiet"
    )
    status = in_process(site.state.path, "status")
    assert status.exit_code == 1
    assert site.admin.status().past[0].reason in status.stdout.splitlines()[0]

    in_process(site.state.path, "unschedule", "line")
    in_process(site.state.path, "revoke", "pi-1")
    assert in_process(site.state.path, "status").exit_code == 0


@pytest.mark.programs("gcc", "make")
def test_devices_follow_a_server_through_a_lost_disk_an_old_backup_and_a_new_key(site, tmp_path):
    def publish(seed):
        run = train(site, tmp_path / f"run-{seed}", "line", seed=seed, rounds=8)
        assert run.published, (run.reason, run.held_back)
        device.wait_for_version(run.published)
        return run.published

    agents = [agent.pid for agent in site.agents.values()]
    with HostDevice(settings_from_state(site.state, "line", poll_s=0.2), tmp_path) as device:
        assert publish(1) == 1
        in_process(site.state.path, "backup", tmp_path / "backup.zip")
        assert [publish(2), publish(3)] == [2, 3]

        site.kill_server()
        shutil.rmtree(site.state.path)
        in_process(site.state.path, "restore", tmp_path / "backup.zip")
        site.start_server()
        site.wait_online(AGENTS)
        after_restore = publish(4)
        assert after_restore > 3

        in_process(site.state.path, "change-key", "--yes")
        after_change = publish(5)
        assert after_change > after_restore

        # Now with the server running, and over a folder that knows of the change of key.
        started = site.admin.status().started
        in_process(site.state.path, "restore", tmp_path / "backup.zip")
        assert site.admin.status().started > started
        site.wait_online(AGENTS)
        assert publish(6) > after_change

        rows, labels = draw(np.random.default_rng(0), 100)
        assert np.mean(np.array([p.label for p in device.classify(rows)]) == labels) > 0.9
    assert [agent.pid for agent in site.agents.values() if agent.poll() is None] == agents
