"""The counts in polls: each answer counts once, for its version, and nothing impossible does."""

import pytest

from edgefed_server.provider.counts import Counts, read_counts
from edgefed_server.provider.polls import PollRecord, VersionCounts, read_poll
from tests.publishing.models import model

pytestmark = pytest.mark.programs("curl")


@pytest.fixture
def poll(registry, serve):
    registry.publish("pets", model(1))
    registry.publish("pets", model(2))
    provider = serve()

    def send(device, version, series, answers, suspect):
        counts = (
            f"series={series} answers={answers} suspect={suspect} time_us={answers} 1={answers}"
        )
        headers = {"Device": device, "Model_Version": version, "Counts": counts, "Suspect": "tail"}
        provider.curl("pets/latest", **{f"X_Edgefed_{k}": v for k, v in headers.items()})

    return send


def test_answers_add_up_by_version_through_repeats_resets_and_a_restart(poll, polls, state):
    for claim in (
        ("a", 1, 5, 10, 1),
        ("a", 1, 5, 10, 1),
        ("a", 1, 5, 30, 2),
        ("a", 1, 6, 40, 0),
        ("b", 1, 5, 7, 7),
        ("a", 2, 7, 3, 0),
        ("c", 9, 1, 1000, 0),
    ):
        poll(*claim)
    polls.save()

    again = PollRecord(state.path / "polls.json")
    again.note(again.devices()[0], published=True)
    assert again.answers() == [
        VersionCounts("pets", 1, Counts(77, 9, 77, classes={1: 77})),
        VersionCounts("pets", 2, Counts(3, 0, 3, classes={1: 3})),
    ]


def test_a_sensor_that_dies_after_a_million_answers_stands_out_until_it_is_mended(poll, polls):
    troubles = []
    for answers, suspect in ((0, 0), (60, 60), (60, 60), (500, 60)):
        poll("a", 1, 5, 1_000_000 + answers, suspect)
        troubles.append(polls.devices()[0].troubles)
    dead = ["60% of its recent inputs were suspect, lately in 'tail'"]
    assert troubles == [[], dead, dead, []]


def test_counts_that_go_back_take_nothing_away(poll, polls):
    poll("a", 1, 5, 50, 5)
    poll("a", 1, 5, 20, 0)
    assert polls.answers()[0].counts.answers == 50


@pytest.mark.parametrize(
    "change",
    [
        "suspect=11",
        "alarms=11",
        "0=6 1=6",
        "answers=-1",
        "answers=" + "9" * 11,
        "sum=nan",
        "sum=1e300",
        "time_us=-1",
        "series=",
        pytest.param("x" * 1024, id="long"),
    ],
)
def test_impossible_counts_are_passed_over(change):
    sound = "series=1 answers=10 suspect=0 time_us=5 later=field 900=1"
    assert read_counts(sound) == (1, Counts(10, 0, 5))
    assert read_counts(f"{sound} {change}") is None


@pytest.mark.parametrize(
    ("answers", "alarms", "baseline", "words"),
    [
        (100, 90, "ok", "stale"),
        (1000, 300, "possibly stale", "stale"),
        (0, 0, "none", "no baseline"),
        (0, 0, "damaged", "damaged"),
        (100, 89, "ok", None),
        (99, 99, "ok", None),
        (100, 100, "learning", None),
        (100, 0, "<anything>", None),
    ],
)
def test_a_baseline_that_is_stale_or_lacking_is_named(polls, answers, alarms, baseline, words):
    counts = f"series=1 answers={answers} suspect=0 time_us=0 alarms={alarms} sum=0"
    claims = {"Device": "a", "Model-Version": "1", "Counts": counts, "Baseline": baseline}
    polls.note(read_poll("pump", {f"X-Edgefed-{name}": text for name, text in claims.items()}))
    [poll] = polls.devices()
    assert words in poll.troubles[0] if words else poll.baseline_trouble is None
