"""What a training session relies on in a grid. Every test runs on both."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from flwr.app import Error, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from edgefed.local.fleet import wait_until
from edgefed.simulation.grid import InProcessGrid
from edgefed_agent.replies import Refusal
from edgefed_common.flower import body_of, content_of, new_message
from edgefed_server.fleet.enrolment import node_id
from tests.fleet.stage import PATIENCE_S, Agent, joined

NODES = {node_id(name): name for name in ("a", "b", "c")}
A, B, C = NODES


class Nodes:
    """Each echoes its name, the message type and the body, unless the body says otherwise."""

    def __init__(self):
        self.go_on = threading.Event()

    def respond(self, name, message_type, body):
        if body == b"hang":
            self.go_on.wait(PATIENCE_S)
        if body == b"refuse":
            return Refusal(101, "too hot")
        return f"{name} {message_type} ".encode() + body


@pytest.fixture
def nodes():
    made = Nodes()
    yield made
    made.go_on.set()


@pytest.fixture(params=["in-process", "fleet"])
def grid(request, nodes):
    if request.param == "fleet":
        port, background = map(request.getfixturevalue, ("port", "background"))
        for name in NODES.values():
            Agent(background, joined(port.state, name), lambda *m, n=name: nodes.respond(n, *m))
        port.wait_online(*NODES.values())
        yield port.grid()
        nodes.go_on.set()
        return

    def reply(message, context):
        said = nodes.respond(
            NODES[context.node_id], message.metadata.message_type, body_of(message)
        )
        return Message(
            content_of(said) if isinstance(said, bytes) else Error(said.code, said.reason),
            reply_to=message,
        )

    app = ClientApp()
    app.train()(reply)
    app.query("survey")(reply)
    with closing(InProcessGrid(app, NODES, workers=4)) as in_process:
        yield in_process


def ask(grid, bodies, message_type="train", timeout=PATIENCE_S):
    sent = [new_message(content_of(body), node, message_type) for node, body in bodies.items()]
    replies = list(grid.send_and_receive(sent, timeout=timeout))
    by_node = {reply.metadata.src_node_id: reply for reply in replies}
    assert len(by_node) == len(replies)
    return {node: r.error if r.has_error() else body_of(r) for node, r in by_node.items()}


def test_it_is_a_flower_grid_that_lists_its_nodes(grid):
    assert isinstance(grid, Grid)
    assert sorted(grid.get_node_ids()) == sorted(NODES)


def test_each_node_gets_its_own_message_and_is_named_as_the_sender(grid):
    assert ask(grid, {A: b"1", C: b"3"}) == {A: b"a train 1", C: b"c train 3"}
    assert ask(grid, {B: b""}, "query.survey") == {B: b"b query.survey "}


def test_asking_nobody_gives_nothing(grid):
    assert ask(grid, {}) == {}


def test_a_body_of_many_megabytes_arrives_unchanged(grid):
    body = bytes(range(256)) * 40_000
    assert ask(grid, {A: body}) == {A: b"a train " + body}


def test_an_error_reply_keeps_its_code_and_reason(grid):
    replies = ask(grid, {A: b"refuse", B: b"2"})
    assert (replies[A].code, replies[A].reason) == (101, "too hot")
    assert replies[B] == b"b train 2"


def test_an_unknown_node_gives_no_answer_and_is_not_waited_for(grid):
    replies = ask(grid, {A: b"1", 12345: b"?"}, timeout=None)
    assert replies[A] == b"a train 1"
    assert not isinstance(replies.get(12345), bytes)


def test_the_deadline_returns_those_that_answered(grid):
    wait_until(lambda: ask(grid, {A: b"hang", B: b"2"}, timeout=1) == {B: b"b train 2"}, "b alone")


def test_a_late_reply_never_turns_up_in_a_later_call(grid, nodes):
    assert ask(grid, {A: b"hang"}, timeout=1) == {}
    nodes.go_on.set()
    assert ask(grid, {A: b"next"}) == {A: b"a train next"}
    assert ask(grid, {B: b"other"}) == {B: b"b train other"}


def test_threads_that_ask_at_once_each_get_their_own_answers(grid):
    def ask_all(number):
        return ask(grid, dict.fromkeys(NODES, b"%d" % number))

    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(ask_all, range(40)))
    assert answers == [
        {node: f"{name} train {number}".encode() for node, name in NODES.items()}
        for number in range(40)
    ]
