"""The dashboard in Chromium, while a real server trains on real agents."""

import signal
from http.client import HTTPConnection

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from edgefed.local.fleet import LocalFleet
from edgefed_common.settings import Settings
from edgefed_server.daemon.jobs import Job
from tests.fleet.test_commands import in_process
from tests.views.staged import MARKUP

pytestmark = pytest.mark.slow

POINTS = "document.querySelector('#session path')?.getAttribute('d').split(' ').length"


def write_rows(path, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=300)
    rows = np.column_stack([random.normal(size=(300, 4)) + labels[:, None], labels])
    np.savetxt(path, rows, "%g", ",", header="a,b,c,d,label", comments="")
    return path


def poll_as_an_esp32(fleet, name, version):
    connection = HTTPConnection("127.0.0.1", fleet.state.config.model_port, timeout=120)
    headers = {"X-Edgefed-Device": name, "X-Edgefed-Model-Version": version}
    connection.request("HEAD", "/v1/models/blobs/latest/bundle", headers=headers)
    assert connection.getresponse().status == 200
    connection.close()


def test_the_page_follows_a_training_session_without_being_reloaded(page, tmp_path):
    def row(name):
        return page.locator("#devices tr", has=page.get_by_text(name, exact=True))

    with LocalFleet(tmp_path) as fleet:
        page.goto(fleet.state.config.admin_url)
        expect(page.locator("#devices")).to_contain_text("server invite")

        for seed, name in enumerate(("north", "south")):
            fleet.join(name, write_rows(tmp_path / f"{name}.csv", seed))
        # `invite` refuses such a name, but the page must not rely on that.
        with fleet.state.store.writing() as database:
            database.execute("UPDATE devices SET name = ? WHERE name = 'north'", (MARKUP,))
        fleet.start_agent("north")
        fleet.start_agent("south")
        expect(page.locator("#devices h2")).to_contain_text("2 of 2 online")

        endless = Settings(rounds=1_000_000, early_stop_window=0, epochs=5)
        run = fleet.admin.submit(Job(settings=endless, out=str(tmp_path / "long")))
        points = page.wait_for_function(f"() => {POINTS}").json_value()
        page.wait_for_function(f"() => {POINTS} > {points}")
        expect(row(MARKUP)).to_contain_text("MB")

        queued = fleet.admin.submit(Job(settings=endless, out=str(tmp_path / "queued")))
        fleet.admin.stop(tmp_path / "queued")
        expect(page.locator("#runs .badge")).to_have_text("cancelled")
        assert fleet.admin.follow(queued).state == "cancelled"

        fleet.agents["south"].send_signal(signal.SIGSTOP)
        expect(page.locator("#awaited b")).to_have_text(["south"])
        fleet.kill_agent("south")
        expect(row("south")).to_contain_text("offline")
        expect(page.locator("#devices .why")).to_contain_text("closed")
        expect(row(MARKUP)).to_contain_text("online")
        page.screenshot(path=tmp_path / "training.png", full_page=True)
        fleet.admin.stop()
        fleet.admin.follow(run)

        job = Job(settings=Settings(rounds=3), out=str(tmp_path / "short"), name="blobs")
        assert fleet.admin.follow(fleet.admin.submit(job)).published == 1
        poll_as_an_esp32(fleet, MARKUP, "1")
        expect(page.locator("#models tbody th + td")).to_have_text("1")
        expect(page.locator("#esp32s tbody th")).to_have_text(MARKUP)
        expect(page.locator("#session h2")).to_contain_text("completed")
        assert page.locator("img").count() == 0
        page.screenshot(path=tmp_path / "published.png", full_page=True)

        in_process(fleet.state.path, "rollback", "blobs", "--to", 1)
        assert fleet.admin.follow(
            fleet.admin.submit(replace(job, out=str(tmp_path / "next")))
        ).held_back
        expect(page.locator("#problems")).to_contain_text("--release")
        in_process(fleet.state.path, "rollback", "blobs", "--release")
        expect(page.locator("#problems")).to_be_hidden()
        expect(page.locator("main")).not_to_contain_text("pinned")

        page.get_by_role("link", name="short").click()
        expect(page.locator("#clients tbody th")).to_have_text(MARKUP)
        assert page.complaints == []
