import pytest

from edgefed.bench.provider import measure

pytestmark = pytest.mark.slow


def test_devices_poll_a_real_daemon_without_an_error_while_it_trains_and_publishes():
    figures = measure(devices=100, seconds=1)
    assert (figures["errors"], figures["first_error"]) == (0, None)
    assert figures["devices_on_the_live_version"] == figures["devices_listed"] == 100
    assert figures["polls"] >= 200
