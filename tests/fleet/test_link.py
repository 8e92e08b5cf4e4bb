"""The link under strain: losses, silence, slowness, and peers that break the protocol."""

import asyncio
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed.local.fleet import wait_until
from edgefed_agent.link import RefusedError, connection
from edgefed_agent.link.websocket import WebSocket
from edgefed_common.link import channel, frames
from edgefed_common.messages import UNREACHABLE
from edgefed_server.fleet import port as fleet_port
from edgefed_server.fleet.enrolment import node_id
from tests.fleet.stage import PATIENCE_S, Agent, Wire, joined
from tests.fleet.test_grids import ask

PI = node_id("pi")


def echo(message_type, body):
    return body


@pytest.fixture
def quick_heartbeats(monkeypatch):
    """A link is given up after 3 s of silence."""
    monkeypatch.setattr(channel, "BEAT_S", 0.2)
    monkeypatch.setattr(connection, "SILENCE_S", 2.0)
    monkeypatch.setattr(fleet_port, "SILENCE_S", 2.0)


@pytest.fixture
def wire(port, background):
    with closing(Wire(background, port.state.config.fleet_port)) as relay:
        yield relay


@pytest.fixture
def threads():
    with ThreadPoolExecutor(1) as pool:
        yield pool


class Busy:
    """An agent that works on "long" until it is cancelled."""

    def __init__(self, background, membership):
        self.working, self.gave_up = threading.Event(), threading.Event()
        self.agent = Agent(background, membership, self.respond)

    def respond(self, message_type, body):
        if body == b"long":
            self.working.set()
            if self.agent.cancelled.wait(PATIENCE_S):
                self.gave_up.set()
        return b"cancelled" if self.agent.cancelled.is_set() else body


def test_work_that_nobody_waits_for_is_cancelled_and_the_next_is_not(port, background):
    busy = Busy(background, joined(port.state, "pi"))
    port.wait_online("pi")
    wait_until(
        lambda: ask(port.grid(), {PI: b"long"}, timeout=0.5) or busy.working.is_set(), "work"
    )
    assert busy.gave_up.wait(PATIENCE_S)
    assert ask(port.grid(), {PI: b"short"}) == {PI: b"short"}


@pytest.mark.slow
def test_a_slow_link_gathers_no_backlog_of_requests_that_nobody_waits_for(port, background, wire):
    arrived = []

    def respond(message_type, body):
        arrived.append(body[:1])
        return b"done"

    Agent(background, wire.reroute(joined(port.state, "pi")), respond)
    port.wait_online("pi")
    wire.flowing.clear()
    for mark in (b"1", b"2", b"3", b"4"):
        assert ask(port.grid(), {PI: mark * 500_000}, timeout=0.2) == {}
    wire.flowing.set()
    assert ask(port.grid(), {PI: b"5"}) == {PI: b"done"}
    assert wire.relayed_bytes < 600_000
    assert arrived == [b"1", b"5"], "the first still delivers its attachments"


def test_a_cut_fails_the_request_without_a_deadline_and_the_agent_comes_back(
    port, background, wire, threads
):
    busy = Busy(background, wire.reroute(joined(port.state, "pi")))
    port.wait_online("pi")
    asking = threads.submit(ask, port.grid(), {PI: b"long"}, timeout=None)
    assert busy.working.wait(PATIENCE_S)
    wire.cut()
    assert asking.result(PATIENCE_S)[PI].code == UNREACHABLE
    assert busy.gave_up.wait(PATIENCE_S)
    port.wait_online("pi")
    assert ask(port.grid(), {PI: b"again"}) == {PI: b"again"}


def test_a_request_in_the_instant_that_a_connection_closes_fails_like_any_other(port, background):
    Agent(background, joined(port.state, "pi"), echo)
    port.wait_online("pi")

    async def close_and_ask():
        link = port.links.of(PI)
        link._transport.close(), link._transport.close()  # As aiohttp does; asyncio then lets go.
        return await link.ask("train", b"")

    assert background.finish(close_and_ask()).code == UNREACHABLE


def test_stop_releases_a_wait_and_still_lets_the_export_ask(port, background, threads):
    busy, grid = Busy(background, joined(port.state, "pi")), port.grid()
    port.wait_online("pi")
    asking = threads.submit(ask, grid, {PI: b"long"}, timeout=None)
    assert busy.working.wait(PATIENCE_S)
    grid.stop()
    assert asking.result(PATIENCE_S) == {}
    assert ask(grid, {PI: b"long"}, timeout=None) == {}
    assert ask(grid, {PI: b"file"}, "query.score") == {PI: b"file"}


@pytest.mark.slow
def test_both_ends_notice_a_link_that_falls_silent(quick_heartbeats, port, background, wire):
    Agent(background, wire.reroute(joined(port.state, "pi")), echo)
    port.wait_online("pi")
    wire.silent = True
    assert "heartbeats" in ask(port.grid(), {PI: b"lost"}, timeout=None)[PI].reason
    wire.silent = False
    port.wait_online("pi")
    assert ask(port.grid(), {PI: b"back"}) == {PI: b"back"}


@pytest.mark.slow
def test_neither_a_long_epoch_nor_a_slow_transfer_is_taken_for_silence(
    quick_heartbeats, port, background, wire
):
    def slowly(message_type, body):
        time.sleep(4)
        return body

    Agent(background, wire.reroute(joined(port.state, "pi")), slowly)
    port.wait_online("pi")
    wire.bytes_per_second = 250_000
    body = bytes(1_000_000)
    assert ask(port.grid(), {PI: body}) == {PI: body}
    assert wire.connections == 1


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (lambda: bytes(frames.LARGEST_REPLY_BYTES + 1), "too large"),
        (lambda: b"\x80\x04\x95 a pickle", "malformed"),
        (lambda: msgspec.msgpack.encode(frames.Ask(1, "train", b"")), "malformed"),
    ],
    ids=["oversized", "not-msgpack", "a-server's-frame"],
)
def test_a_bad_frame_costs_that_device_its_link_and_nobody_else(port, background, frame, cause):
    Agent(background, joined(port.state, "good"), echo)
    background.start(answer_with(joined(port.state, "pi"), frame()))
    port.wait_online("pi", "good")
    replies = ask(port.grid(), {PI: b"1", node_id("good"): b"2"}, timeout=None)
    assert cause in replies[PI].reason
    assert replies[node_id("good")] == b"2"


async def answer_with(membership, frame):
    async with connection.connected(membership) as socket:
        await socket.receive()
        with suppress(OSError):
            await socket.send_bytes(frame)
            await socket.receive()


@pytest.mark.parametrize("around", [0, 126, 2**16])
def test_frames_of_every_kind_of_length_cross_both_ways(port, background, around):
    Agent(background, joined(port.state, "pi"), echo)
    port.wait_online("pi")
    for length in range(max(around - 60, 0), around + 2):
        body = msgspec.msgpack.encode(random.Random(length).randbytes(length))
        assert ask(port.grid(), {PI: body}) == {PI: body}


@pytest.mark.parametrize(
    ("arriving", "expected"),
    [
        # After RFC 6455's examples of a message in two frames and of a ping, one inside the other.
        (b"\x02\x03Hel\x89\x05Hello\x80\x02lo", [(9, b"Hello"), (2, b"Hello")]),
        (b"\x88\x02\x03\xe8", [(8, 1000)]),
        (b"\x82\x7f" + (2**40).to_bytes(8) + bytes(11), [(8, channel.TOO_LARGE)]),
        (b"\x02\x06 first\x80\x06second", [(8, channel.TOO_LARGE)]),
    ],
)
def test_an_agent_joins_the_parts_of_a_message_and_refuses_a_large_one(arriving, expected):
    async def received():
        reader = asyncio.StreamReader()
        reader.feed_data(arriving[3:])
        socket = WebSocket(reader, None, arriving[:3], PATIENCE_S, largest_bytes=10)
        return [await socket.receive() for _ in expected]

    assert asyncio.run(received()) == expected


def test_an_agent_declines_to_send_a_reply_that_the_server_would_refuse(port, background):
    Agent(background, joined(port.state, "pi"), lambda *_: bytes(frames.LARGEST_REPLY_BYTES))
    port.wait_online("pi")
    assert "too large" in ask(port.grid(), {PI: b""})[PI].reason
    assert "pi" in port.links.online()


def test_a_copied_credential_ends_the_first_agent_with_the_reason(port, background):
    membership = joined(port.state, "pi")
    first = Agent(background, membership, lambda *_: b"first")
    port.wait_online("pi")
    Agent(background, membership, lambda *_: b"second")
    with pytest.raises(RefusedError, match="same credential"):
        first.serving.result(PATIENCE_S)
    assert ask(port.grid(), {PI: b""}) == {PI: b"second"}


@given(st.integers(0, 10**6))
@settings(derandomize=True)
def test_the_pause_between_attempts_is_jittered_and_bounded(failures):
    pauses = {connection.pause_s(failures) for _ in range(10)}
    assert len(pauses) > 1
    assert min(pauses) > 0.1
    assert max(pauses) <= (0.25 if failures == 0 else 10)
    assert failures < 6 or min(pauses) >= 5
