"""A port among strangers."""

import socket
from contextlib import ExitStack, closing

import pytest

from edgefed.local.fleet import free_ports, wait_until
from edgefed_server import listener
from edgefed_server.fleet.enrolment import node_id
from edgefed_server.provider.polls import PollRecord
from edgefed_server.provider.routes import provider_app
from tests.fleet.stage import Agent, Port, joined
from tests.fleet.stocked import registry_of, stocked
from tests.fleet.test_grids import ask
from tests.publishing.models import model


@pytest.fixture
def connect():
    with ExitStack() as stack:

        def connect(port, opening=b""):
            stranger = stack.enter_context(socket.create_connection(("127.0.0.1", port), 120))
            stranger.sendall(opening)
            return stranger

        yield connect


@pytest.fixture
def small_port(tmp_path, background, monkeypatch):
    monkeypatch.setattr(listener, "MOST_STRANGERS", 8)
    with closing(Port(tmp_path / "server", background, most_served=4)) as port:
        yield port


@pytest.fixture
def provider(tmp_path, background):
    """Its listener and its port, with a file of 10 MB."""
    state, (port,) = stocked(tmp_path / "server"), free_ports(1)
    registry_of(state).publish("pets", model(files={**model().files, "float32": bytes(10**7)}))
    app = provider_app(registry_of(state), PollRecord(tmp_path / "polls.json"), None)
    opened = listener.Listener(app, listener.MOST_STRANGERS)
    background.finish(opened.open("127.0.0.1", port))
    yield opened, port
    background.finish(opened.close())


def received(connection):
    """How many bytes come before the server ends the connection."""
    total = 0
    try:
        while piece := connection.recv(2**20):
            total += len(piece)
    except ConnectionError:
        pass
    return total


def test_the_longest_idle_go_first(small_port, connect):
    strangers = [connect(small_port.state.config.fleet_port) for _ in range(20)]
    assert [received(stranger) for stranger in strangers[:12]] == [0] * 12
    for stranger in strangers[12:]:
        stranger.setblocking(False)
        with pytest.raises(BlockingIOError):
            stranger.recv(1)


@pytest.mark.slow
@pytest.mark.parametrize("opening", [b"", b"\x16\x03\x01"], ids=["silent", "stalled"])
def test_a_crowd_neither_cuts_an_agent_off_nor_keeps_one_out(
    small_port, background, connect, opening
):
    def agent(name):
        Agent(background, joined(small_port.state, name), lambda _, body: body)
        small_port.wait_online(name)
        return small_port.links.of(node_id(name))

    early = agent("early")
    for _ in range(50):
        connect(small_port.state.config.fleet_port, opening)
    agent("late")
    asked = {node_id("early"): b"1", node_id("late"): b"2"}
    assert ask(small_port.grid(), asked) == asked
    assert not early.closed


def test_a_download_that_is_never_read_is_given_up(provider, connect, monkeypatch):
    opened, port = provider
    request = b"GET /v1/models/pets/latest/model.float32.tflite HTTP/1.0\r\n\r\n"
    assert received(connect(port, request)) > 10**7
    stalled = connect(port, request)
    stalled.recv(1)
    monkeypatch.setattr(listener, "IDLE_S", 0.2)
    wait_until(lambda: not opened.served, "it to be dropped")
    assert received(stalled) < 10**6


def test_a_stranger_cannot_fill_the_memory_with_one_endless_request(provider, connect):
    headers = b"".join(b"X-%d: %s\r\n" % (number, b"x" * 4000) for number in range(12))
    stranger = connect(provider[1], b"GET / HTTP/1.1\r\n" + headers)
    stranger.settimeout(20)  # Less than any limit on idleness.
    assert received(stranger) == 0


def test_a_connection_under_tls_keeps_a_small_buffer_after_large_frames(port, background):
    """The size is no public option of asyncio's, so this notices if Python moves it."""
    Agent(background, joined(port.state, "pi"), lambda _, body: body)
    port.wait_online("pi")
    assert ask(port.grid(), {node_id("pi"): bytes(10**6)}) == {node_id("pi"): bytes(10**6)}
    assert len(port.links.of(node_id("pi"))._transport._ssl_protocol._ssl_buffer) <= 8192
