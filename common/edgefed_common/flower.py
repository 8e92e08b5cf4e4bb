"""Flower messages that carry our bodies. The only module that touches Flower's private parts."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

_RECORD = "edgefed"

FollowUp = Callable[[Message], Message | None]
"""Sees each reply as it arrives, and may give a request whose reply is to take its place."""

logging.getLogger("flwr").setLevel(logging.ERROR)


def content_of(body: bytes) -> RecordDict:
    return RecordDict({_RECORD: ConfigRecord({"body": body})})


def body_of(message: Message) -> bytes:
    """The body of a message that is no error. It is empty if the message is not one of ours."""
    record = message.content.get(_RECORD)
    body = record.get("body") if isinstance(record, ConfigRecord) else None
    return body if isinstance(body, bytes) else b""


def new_message(content: RecordDict, node_id: int, message_type: str) -> Message:
    # Flower's runtimes set the identity. Outside them, a message cannot be made without one.
    with suppress(RuntimeError):
        return Message(content, node_id, message_type)
    TaskIdentity.run_id = TaskIdentity.task_id = TaskIdentity.node_id = 1
    return Message(content, node_id, message_type)


def no_follow_up(reply: Message) -> None:
    return None


class DirectGrid(Grid):
    """A grid of our own. A subclass gives `get_node_ids` and `send_and_receive`.

    A reply comes back from the call that sent its request or not at all, so a late one cannot
    turn up in a later round. That is why there is no queue to push to and pull from.
    """

    nodes_remember = True
    """Whether what a node holds in memory lasts from one message to the next."""
    _run = Run.create_empty(1)

    @abstractmethod
    def send_and_receive(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        follow_up: FollowUp = no_follow_up,
    ) -> Iterable[Message]:
        """One deadline covers the requests and their follow-ups."""

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return new_message(content, dst_node_id, message_type)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        raise NotImplementedError("use send_and_receive")

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        raise NotImplementedError("use send_and_receive")
