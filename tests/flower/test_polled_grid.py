"""The wait for replies on Flower's queues."""

import threading

import pytest
from flwr.app import Message

from edgefed.flower.grid import PolledGrid
from edgefed_common.errors import EdgefedError
from edgefed_common.flower import body_of, content_of, new_message


class Queues:
    """Node 1 answers at the first look, node 2 at the third, and node 3 never."""

    def __init__(self):
        self.sent, self.looks = {}, 0

    def push_messages(self, messages):
        for message in messages:
            message.metadata.__dict__["_message_id"] = str(len(self.sent))
            self.sent[message.metadata.message_id] = message
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, ids):
        self.looks += 1
        ready = {1, 2} if self.looks >= 3 else {1}
        asked = (self.sent[name] for name in ids)
        return [Message(m.content, reply_to=m) for m in asked if m.metadata.dst_node_id in ready]


def ask(grid, nodes, timeout):
    sent = [new_message(content_of(b"%d" % node), node, "train") for node in nodes]
    return [body_of(reply) for reply in grid.send_and_receive(sent, timeout=timeout)]


def test_it_waits_for_the_slowest_node_and_gives_each_reply_once():
    assert ask(PolledGrid(Queues(), 0.01), [2, 1], None) == [b"1", b"2"]


def test_a_silent_node_costs_the_deadline_and_not_the_others_replies():
    assert ask(PolledGrid(Queues(), 0.01), [1, 3], 0.5) == [b"1"]


def test_a_wait_with_no_deadline_ends_when_the_engine_does():
    ended = threading.Event()
    threading.Timer(0.05, ended.set).start()
    with pytest.raises(EdgefedError, match="ended"):
        ask(PolledGrid(Queues(), 0.01, ended), [3], None)
