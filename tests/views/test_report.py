import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import precision_recall_fscore_support

from edgefed_server.records import ClientRecord, DataUsed, PrivacyResult, RoundRecord, Window
from edgefed_server.report import write_report
from tests.views.runs import AWKWARD, make_run

pytestmark = pytest.mark.slow

SHAPES = {
    "two classes, one client, 1,000 rounds": {
        "classes": ("no", "yes"),
        "clients": ("only",),
        "rounds": 1000,
    },
    "80 classes, 1,000 clients": {
        "classes": [f"class {number}" for number in range(80)],
        "clients": [f"pi-{number}" for number in range(1000)],
        "rounds": 1,
    },
    "no round": {"rounds": 0, "status": "aborted", "reason": "interrupted"},
    "no test rows": {"test_rows": False},
    "no held-out rows": {"held_out_rows": False},
    "no score at all": {"test_rows": False, "held_out_rows": False, "rounds": 0},
}


def show(page, folder):
    write_report(folder)
    page.goto((folder.path / "report.html").as_uri())


def cells(page, rows):
    return page.locator(rows).evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    )


def text(page, selector):
    return " ".join(page.inner_text(selector).split())


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_any_shape_of_run_fits_a_phone_and_loads_nothing_else(page, tmp_path, shape):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 340, "height": 700})
    show(page, make_run(tmp_path, **shape))

    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert requests == [(tmp_path / "report.html").as_uri()]
    assert page.complaints == []
    assert not {"None", "nan", "nan%", "inf"} & set(page.text_content("main").split())
    assert page.locator("#clients tbody tr").count() == len(shape.get("clients", "ab"))
    assert Image.open(tmp_path / "curves.png").text["Title"].startswith("pets.csv")


def test_users_names_stay_text(page, tmp_path):
    folder = make_run(
        tmp_path,
        classes=AWKWARD,
        clients=AWKWARD,
        data=DataUsed(AWKWARD[0], None, 6),
        notices=list(AWKWARD),
        left_out={AWKWARD[4]: AWKWARD[0]},
        reason=AWKWARD[4],
        settings={"model": AWKWARD[0]},
    )
    page.set_viewport_size({"width": 340, "height": 700})
    show(page, folder)

    assert page.locator("script, img").count() == 0
    assert page.complaints == []
    assert page.evaluate("document.documentElement.scrollWidth") == 340
    assert tuple(row[0] for row in cells(page, ".matrix tbody tr")) == AWKWARD
    trained = {row[0]: row[5] for row in cells(page, "#clients tbody tr")}
    assert trained == dict.fromkeys(AWKWARD, "12")


def test_class_results_agree_with_scikit_learn(page, tmp_path):
    confusion = np.array([[50, 7, 3], [2, 18, 0], [4, 1, 5]])
    true, predicted = (np.repeat(index.ravel(), confusion.ravel()) for index in np.indices((3, 3)))
    precision, recall, f1, rows = precision_recall_fscore_support(true, predicted)
    show(page, make_run(tmp_path, confusion=confusion))

    assert cells(page, ".matrix tbody tr")[0] == ["cat", "50", "7", "3"]
    assert cells(page, "#classes table:not(.matrix) tbody tr") == [
        [name, f"{rows[at]:.0f}", f"{recall[at]:.1%}", f"{precision[at]:.1%}", f"{f1[at]:.3f}"]
        for at, name in enumerate(("cat", "dog", "eel"))
    ]
    assert "81.1% on 90 test rows" in text(page, "#result")


def test_a_class_with_no_rows_has_no_recall(page, tmp_path):
    show(page, make_run(tmp_path, confusion=[[9, 0, 1], [0, 0, 0], [0, 0, 0]]))
    _, dog, eel = cells(page, "#classes table:not(.matrix) tbody tr")
    assert dog == ["dog", "0", *"\N{EN DASH}" * 3]
    assert eel == ["eel", "0", "\N{EN DASH}", "0.0%", "0.000"]


def test_the_exported_round_and_the_window_that_stopped_training_are_marked(page, tmp_path):
    windows = [Window(10, 0.3, 0.9, 0.4, 0.8), Window(15, 0.3, 0.9, 0.3, 0.9)]
    windows.append(Window(20, 0.5, 0.7, 0.3, 0.9))
    show(page, make_run(tmp_path, rounds=20, best_round=12, windows=windows))

    chart = page.locator("#curves .chart").first
    assert chart.locator("line.best").get_attribute("x1") == "60%"
    worse = chart.locator("rect.worse")
    assert (worse.get_attribute("x"), worse.get_attribute("width")) == ("75%", "25%")
    colours = {colour for _, colour in Image.open(tmp_path / "curves.png").getcolors(100_000)}
    assert {(0x1A, 0x7F, 0x4B), (0xFB, 0xE0, 0xDE)} <= colours


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, False),
        ({"chosen_by": "test data"}, True),
        ({"best_round": 0}, True),
        ({"test_rows": False}, True),
    ],
)
def test_the_page_says_when_the_scored_rows_also_chose_the_model(page, tmp_path, changes, expected):
    show(page, make_run(tmp_path, **changes))
    assert page.locator("#result .warn").count() == expected


def test_energy_is_shown_only_where_measured_and_an_estimate_says_so(page, tmp_path):
    show(page, make_run(tmp_path / "none"))
    assert "Energy, J" not in text(page, "#resources")

    show(page, make_run(tmp_path / "measured", joules=2.0, rounds=4))
    assert "Energy 20.0 J" in text(page, "#resources")
    assert "stimated" not in text(page, "main")

    show(page, make_run(tmp_path / "estimated", joules=2.0, energy_estimated=True))
    assert "500 estimated" in text(page, "#resources")


def test_privacy_is_stated_with_what_it_does_not_cover(page, tmp_path):
    privacy = PrivacyResult(4.5, "One device is added or removed.", 12, unprotected_statistics=True)
    show(page, make_run(tmp_path, epsilon=7.981, delta=1e-5, privacy=privacy))
    for expected in ("Epsilon 7.98", "1e-05", privacy.neighbouring, "epsilon does not cover"):
        assert expected in text(page, "#privacy")


def test_a_failed_client_is_named_with_its_reason(page, tmp_path):
    folder = make_run(tmp_path, rounds=2, rounds_run=3)
    traffic = {"round": 3, "bytes_up": 0, "bytes_down": 0}
    folder.append(
        RoundRecord(clients_ok=0, clients_failed=1, round_seconds=1, server_loss=np.inf, **traffic),
        [ClientRecord(client="south", status="failed", reason="sent NaN", **traffic)],
    )
    show(page, folder)
    failure, gone = page.locator("#clients li").all_inner_texts()
    assert all(word in failure for word in ("south", "round 3", "sent NaN"))
    assert all(word in gone for word in ("north", "offline", "round 2"))
    assert page.complaints == []


def test_it_names_its_run_its_weakest_class_its_slowest_device_and_those_missing(page, tmp_path):
    left_out = {"east": "see `edgefed-agent doctor`", "west": "no answer"}
    data, confusion = DataUsed("pets.csv", 9, 2), [[9, 1, 0], [4, 6, 0], [0, 0, 10]]
    folder = make_run(
        tmp_path / "monday",
        rounds=0,
        rounds_run=1,
        data=data,
        left_out=left_out,
        confusion=confusion,
    )
    traffic = {"round": 1, "bytes_up": 0, "bytes_down": 0}
    folder.append(
        RoundRecord(clients_ok=2, clients_failed=0, round_seconds=1, **traffic),
        [
            ClientRecord(client=name, status="trained", answer_seconds=seconds, **traffic)
            for name, seconds in (("north", 0.5), ("south", 41.0))
        ],
    )
    page.set_viewport_size({"width": 340, "height": 700})
    show(page, folder)
    assert "monday" in page.title() and "monday" in text(page, "h1")
    assert "2 of 4" in text(page, "header")
    assert "60.0% dog" in text(page, "#result")
    assert text(page, ".weakest th") == "dog"
    assert text(page, "#slowest b") == "south"
    assert "41.0 s" in text(page, "#clients tbody tr:has-text('south')")
    assert text(page, "#notices code") == "edgefed-agent doctor"
    assert page.locator("#clients .scroll").evaluate(
        "box => (box.scrollLeft = 999, box.scrollLeft)"
    )
    assert page.locator("#clients th", has_text="north").bounding_box()["x"] > 0


def test_print_is_dark_on_light_and_unfolds_every_row(page, tmp_path):
    show(page, make_run(tmp_path, clients=[f"pi-{number}" for number in range(40)], rounds=1))
    ink = "getComputedStyle(document.body).color"
    light = page.evaluate(ink)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(ink) != light
    last_row = page.locator("#clients tr").last
    assert not last_row.evaluate("row => row.checkVisibility()")

    page.emulate_media(media="print")
    assert page.evaluate(ink) == light
    assert last_row.evaluate("row => row.checkVisibility()")


def test_writing_a_report_leaves_no_heavy_import_behind(tmp_path):
    make_run(tmp_path)
    script = (
        "import pathlib, sys; from edgefed_server import report, run_folder;"
        "report.write_report(run_folder.RunFolder(pathlib.Path(sys.argv[1])));"
        "print(*{'matplotlib', 'pandas', 'scipy', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b""
    assert (tmp_path / "report.html").exists()


def test_a_run_that_did_not_learn_says_so_before_its_result(page, tmp_path):
    said = ["the model did not learn", "a lesser note"]
    show(page, make_run(tmp_path, notices=said, warnings=said[:1]))
    assert said[0] in text(page, "main > section:first-child")
    assert said[0] not in text(page, "#notices") and said[1] in text(page, "#notices")
