"""When a device polls, and what a poll may cost it."""

from contextlib import ExitStack

import pytest
from paho.mqtt import publish

from tests.firmware.bundles import bundle, with_sections
from tests.publishing.test_mqtt import Broker


def test_polls_are_spread_a_quarter_either_side_of_a_minute(run_rig, state):
    first, *polls = run_rig("scripted", bundle(state.signing_key(), 1), *["poll"] * 200)
    delays_s = [poll["delay_ms"] / 1000 for poll in polls]
    assert first["delay_ms"] <= 2500, "the server soon hears of a switch"
    assert 45 <= min(delays_s) < 47
    assert 73 < max(delays_s) <= 75
    assert not any(poll["flash_operations"] or poll["received_bytes"] for poll in polls)


def test_failures_back_off_to_eight_periods_and_an_answer_ends_that(run_rig, state):
    content = bundle(state.signing_key(), 1)
    polls = run_rig("scripted", *["poll"] * 40, content, "poll", "offline", "poll")
    expected_s = [min(2 * 2**failures, 480) for failures in range(40)] + [2, 2]
    assert [poll["delay_ms"] / 1000 for poll in polls] == pytest.approx(expected_s, rel=0.25)


def test_a_bad_bundle_is_tried_again_ever_more_rarely(run_rig, state):
    content = bundle(state.signing_key(), 1)
    polls = run_rig("scripted", content[:500] + b"!" + content[501:], *["poll"] * 800)
    tries = [number for number, poll in enumerate(polls) if poll["flash_operations"]]
    assert tries == [0, 2, 5, 10, 19, 36, 69, 134, 263, 520, 777]


def test_a_bundle_damaged_on_its_way_is_taken_at_a_later_try(run_rig, state):
    content = bundle(state.signing_key(), 1)
    damaged = content[:500] + b"!" + content[501:]  # The rig's ETag is the same for both.
    *_, status = run_rig("scripted", damaged, "poll", content, "poll", "poll", "status")
    assert (status["version"], status["refusal"]) == (1, "")


def test_a_bundle_refused_by_its_header_leaves_the_fallback_in_flash(run_rig, state):
    key = state.signing_key()
    for unwanted in (
        bundle(key, 1),
        bundle(key, 2),
        bundle(key, 2, format_=1),
        bundle(key, 3, "other"),
        with_sections(key, bundle(key, 3), {31: b"later"}),
    ):
        *_, poll = run_rig("scripted", bundle(key, 2), "poll", unwanted, "poll")
        assert poll["flash_operations"] == 0


@pytest.mark.programs("mosquitto")
def test_an_mqtt_notice_brings_the_next_poll_forward(start_device, server, state, tmp_path):
    with ExitStack() as stack:
        broker = Broker(tmp_path, stack)
        broker.start()
        device = stack.enter_context(start_device(poll_s=3600, mqtt=broker.url))
        assert device.status().version == 0
        server.bundle = bundle(state.signing_key(), 1)
        publish.single("edgefed/models/pets", "{}", 1, True, "127.0.0.1", broker.port)
        device.wait_for_version(1)
