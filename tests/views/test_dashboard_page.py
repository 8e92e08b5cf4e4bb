import os
import re
import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from edgefed_common.errors import EdgefedError
from edgefed_server.events import Waiting
from edgefed_server.provider.polls import Poll
from edgefed_server.records import ClientRecord
from tests.views.staged import MARKUP, NOW, ask, device, make_busy, staged

pytestmark = pytest.mark.slow


@pytest.fixture
def stage(tmp_path):
    with staged(tmp_path) as stage:
        yield stage


def test_an_empty_server_says_what_to_do_next(page, stage):
    page.goto(stage.url)
    expect(page.locator("#devices")).to_contain_text(
        f"edgefed server invite DEVICE --state-dir {stage.state.path}"
    )
    expect(page.locator("#session")).to_contain_text("edgefed server train")
    expect(page.locator("#models")).to_contain_text("edgefed server publish")
    expect(page.locator("#esp32s")).to_contain_text("edgefed esp32 provision")
    for command in page.locator("main code", has_text=re.compile("^edgefed ")).all_inner_texts():
        assert command.endswith(f"--state-dir {stage.state.path}")
    expect(page.locator("#problems")).to_be_hidden()
    assert page.complaints == []


def test_a_busy_server_shows_everything_at_phone_width_as_text(page, stage):
    make_busy(stage)
    requested = set()
    page.on("request", lambda request: requested.add(request.url))
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(stage.url)

    north, south = (page.locator("#devices tr", has_text=name) for name in ("north", "south"))
    expect(north.locator("td")).to_contain_text(["250 ms", "88.0 MB", "61 °C", "1.50 J", "5.50"])
    expect(south.locator("td")).to_contain_text(["offline", "3 h ago"])
    expect(page.locator("#devices")).to_contain_text("has no column 'b'")
    expect(page.locator("#devices h2")).to_contain_text("2 of 3 online")
    expect(page.locator("#session")).to_contain_text("ε = 3.00 of 8, δ = 1e-05")
    expect(page.locator("#session rect.window")).to_have_count(2)
    field = page.locator("#models .answers")
    expect(field.locator("td")).to_contain_text(["200", "25.0%", "2.00 ms", "9.00 kB", "75.0%"])
    expect(page.locator("#esp32s tbody").first).to_contain_text("50% of its recent inputs")
    counts = page.locator("#models .scroll:not(.answers) tbody th + td")
    expect(counts).to_have_text(["12", "2", "2"])  # version 2, version 1, none or unknown
    for section in ("problems", "session", "devices", "esp32s", "runs"):
        expect(page.locator(f"#{section}")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert requested == {stage.url + "/"}

    page.get_by_role("link", name="monday").click()
    expect(page.locator("h1")).to_contain_text("monday")
    assert page.complaints == []


def test_a_refresh_keeps_what_the_reader_unfolded_and_says_when_the_server_is_gone(page, stage):
    make_busy(stage)
    busy = stage.status
    page.goto(stage.url)
    page.locator("#esp32s summary").click()

    stage.status = EdgefedError("the disk is gone")
    expect(page.locator("#lost")).to_be_visible()
    stage.status = replace(busy, problems=[], events=[Waiting(["north"], ["south"], 2, 30.0)])
    expect(page.locator("#session")).to_contain_text("south")
    expect(page.locator("#lost")).to_be_hidden()
    expect(page.locator("#problems")).to_be_hidden()
    expect(page.locator("#session .chart")).to_have_count(0)
    expect(page.locator("#esp32s details table")).to_be_visible()


def test_the_page_keeps_refreshing_behind_the_admin_secret(page, tmp_path):
    with staged(tmp_path, admin_host="0.0.0.0") as stage:
        page.goto(stage.url.replace("//", f"//admin:{stage.state.admin_secret()}@"))
        make_busy(stage)
        expect(page.locator("#devices")).to_contain_text("north")


def change(stage, **changes):
    stage.status = replace(stage.status, **changes)


def test_it_shows_who_is_slow_who_is_awaited_and_how_many_are_missing(page, stage):
    make_busy(stage)
    asked = {"round": 12, "client": "", "status": "trained", "bytes_up": 0, "bytes_down": 0}
    devices = [
        device("quick", last_round=ClientRecord(answer_seconds=0.25, **asked), awaited_s=0.01),
        device("slow", last_round=ClientRecord(answer_seconds=41.0, **asked), awaited_s=17.0),
        device("dead", online=False, link_ended="the heartbeats stopped"),
        device("odd", left_out="lacks the column 'b'"),
    ]
    change(stage, devices=devices)
    page.goto(stage.url)
    expect(page.locator("#awaited b")).to_have_text(["slow"])
    expect(page.locator("#devices tr", has_text="slow")).to_contain_text("41.0 s")
    expect(page.locator("#session .tile", has_text="answered").locator("b")).to_have_text("2 of 4")
    expect(page.locator("#devices .why")).to_contain_text(["heartbeats", "'b'"])


def test_a_run_whose_report_has_gone_has_no_link_and_its_old_address_says_why(page, stage):
    make_busy(stage)
    monday = replace(stage.status.past[1], scheduled=True)
    again = replace(monday, id=3, started=NOW - 200, ended=NOW - 100)
    os.utime(stage.path / "monday/report.html", (NOW - 101, NOW - 101))
    change(stage, past=[again, monday])
    for word, links in (("overwritten", ["runs/3/report.html"]), ("pruned", [])):
        assert page.goto(f"{stage.url}/runs/1/report.html").status == 404
        expect(page.locator("main")).to_contain_text(word)
        page.get_by_role("link").click()
        expect(page.locator("#runs")).to_contain_text(word)
        assert [link.get_attribute("href") for link in page.locator("#runs a").all()] == links
        shutil.rmtree(monday.folder, ignore_errors=True)
        change(stage, past=[monday])


def test_an_esp32_that_has_gone_silent_is_not_counted_as_current(page, stage):
    make_busy(stage)
    ages = {"awake": 30, "unplugged": 3 * 3600}
    change(stage, esp32s=[Poll(name, "pets", None, 2, None, NOW - s) for name, s in ages.items()])
    page.goto(stage.url)
    expect(page.locator("#models .scroll:not(.answers) tbody th + td")).to_have_text(["1", "0"])
    expect(page.locator("#esp32s tbody tr", has_text="silent").locator("th")).to_have_text(
        "unplugged"
    )
    assert 'edgefed_model_esp32s{model="pets",version="2"} 1.0' in ask(stage, "/metrics").text


def test_a_refresh_keeps_the_selection_and_the_focus_when_rows_are_added(page, stage):
    make_busy(stage)
    page.goto(stage.url)
    page.get_by_role("link", name="monday").focus()
    south = page.locator("#devices tr", has_text="south").element_handle()
    page.evaluate("row => getSelection().selectAllChildren(row)", south)
    selected, busy = page.evaluate("getSelection().toString()"), stage.status
    queued = [*busy.queued, replace(busy.queued[0], id=5, folder="/runs/thursday")]
    change(stage, now=NOW + 7200, devices=[device("attic"), *busy.devices], queued=queued)
    expect(page.locator("#runs")).to_contain_text("thursday")
    assert page.evaluate("getSelection().toString()") == selected
    assert page.evaluate("document.activeElement.textContent") == "monday"

    page.evaluate("getSelection().removeAllRanges()")
    change(stage, devices=busy.devices[::-1], queued=[], problems=[], esp32s=busy.esp32s[5:])
    expect(page.locator("#problems")).to_be_hidden()
    patched = page.inner_html("main")
    page.reload()
    assert patched == page.inner_html("main")


def test_on_a_phone_names_stay_in_view_and_commands_are_code(page, stage):
    make_busy(stage)
    change(stage, problems=["run `edgefed-agent doctor` on <b>it</b>"])
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(stage.url)
    assert page.locator("#devices .scroll").evaluate(
        "box => (box.scrollLeft = 999, box.scrollLeft)"
    )
    for text in ("north", "has no column"):
        assert page.locator("#devices").get_by_text(text).bounding_box()["x"] > 0
    expect(page.locator("#problems code")).to_have_text("edgefed-agent doctor")
    expect(page.locator("#problems li")).to_have_text("run edgefed-agent doctor on <b>it</b>")
