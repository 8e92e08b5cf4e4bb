import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from edgefed_common.errors import EdgefedError
from edgefed_server.events import Waiting
from tests.views.staged import MARKUP, make_busy, staged


@pytest.fixture
def stage(tmp_path):
    with staged(tmp_path) as stage:
        yield stage


def test_an_empty_server_says_what_to_do_next(page, stage):
    page.goto(stage.url)
    expect(page.locator("#devices")).to_contain_text("edgefed server invite DEVICE")
    expect(page.locator("#session")).to_contain_text("edgefed server train")
    expect(page.locator("#models")).to_contain_text("edgefed server publish")
    expect(page.locator("#esp32s")).to_contain_text("edgefed esp32 provision")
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
    expect(page.locator("#devices")).to_contain_text("Left out: has no column 'b'")
    expect(page.locator("#devices h2")).to_contain_text("2 of 3 online")
    expect(page.locator("#session")).to_contain_text("ε = 3.00 of 8, δ = 1e-05")
    expect(page.locator("#session rect.window")).to_have_count(2)
    counts = page.locator("#models tbody th + td")
    expect(counts).to_have_text(["12", "2", "2"])  # version 2, version 1, none or unknown
    for section in ("problems", "session", "devices", "esp32s", "runs"):
        expect(page.locator(f"#{section}")).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert requested == {stage.url + "/"}

    page.get_by_role("link", name="monday").click()
    expect(page.locator("h1")).to_contain_text("pets.csv")
    assert page.complaints == []


def test_a_refresh_keeps_what_the_reader_unfolded_and_says_when_the_server_is_gone(page, stage):
    make_busy(stage)
    busy = stage.status
    page.goto(stage.url)
    page.locator("#esp32s summary").click()

    stage.status = EdgefedError("the disk is gone")
    expect(page.locator("#lost")).to_be_visible()
    stage.status = replace(busy, problems=[], events=[Waiting(["north"], ["south"], 2, 30.0)])
    expect(page.locator("#session")).to_contain_text("1 of the 2 needed is here. Missing: south.")
    expect(page.locator("#lost")).to_be_hidden()
    expect(page.locator("#problems")).to_be_hidden()
    expect(page.locator("#session .chart")).to_have_count(0)
    expect(page.locator("#esp32s details table")).to_be_visible()


def test_the_page_keeps_refreshing_behind_the_admin_secret(page, tmp_path):
    with staged(tmp_path, admin_host="0.0.0.0") as stage:
        page.goto(stage.url.replace("//", f"//admin:{stage.state.admin_secret()}@"))
        make_busy(stage)
        expect(page.locator("#devices")).to_contain_text("north")
