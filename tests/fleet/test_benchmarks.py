"""The short forms of the benchmarks of a running server."""

import pytest

from edgefed.bench import strangers
from edgefed.bench.connections import measure
from edgefed.bench.soak import soak

pytestmark = pytest.mark.slow


@pytest.mark.programs("gcc", "make")
def test_scheduled_training_goes_on_through_random_kills(tmp_path):
    figures = soak(tmp_path, sessions=3, seed=0)
    assert figures["server_kills"] and figures["agent_kills"]
    assert figures["sessions"] >= 6
    assert all(figures["unfinished"]), "a run that did not finish must say why"
    assert figures["finished"] >= figures["sessions"] - 1
    assert figures["tracebacks"] == 0
    assert figures["device_version"] == figures["newest_version"] >= 3
    assert figures["device_accuracy"] > 0.9
    assert figures["run_folders"] <= 3


def test_many_agents_stay_through_rounds_a_reconnect_and_a_restart():
    figures = measure(20)
    assert (figures["agents_lost"], figures["replies_lost"]) == (0, 0)
    assert [phase["rounds"] for phase in figures["phases"]] == [10, 10, 1]


@pytest.mark.programs("prlimit")
def test_training_and_downloads_go_on_among_more_strangers_than_the_server_has_files():
    crowds = strangers.measure(200, server_files=256)["strangers"]
    assert [crowd["rounds_with_every_agent"] for crowd in crowds] == [20, 20]
