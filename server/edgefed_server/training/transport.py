"""Putting one request to many devices through a grid, and decoding what comes back."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec
from flwr.app import Message

from edgefed_common import messages
from edgefed_common.flower import body_of, content_of, new_message
from edgefed_common.wording import printable
from edgefed_server.training.host import Host

Reply = TypeVar("Reply")
Screened = TypeVar("Screened")

NO_ANSWER = "no answer before the deadline"


@dataclass
class Answers(Generic[Reply]):
    """Each device that was asked is in `good` or in `failed`, in the order of their names."""

    good: dict[str, Reply] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    declined: set[str] = field(default_factory=set)
    """Those of `failed` that were reached and said no."""
    unreachable: set[str] = field(default_factory=set)
    """Those of `failed` that were offline, or whose link was lost."""
    bytes_up: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    bytes_down: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def screened(self, screen: Callable[[str, Reply], Screened]) -> "Answers[Screened]":
        """Pass each reply through `screen`, which raises ValueError to reject it."""
        result = Answers[Screened](
            {}, dict(self.failed), self.declined, self.unreachable, self.bytes_up, self.bytes_down
        )
        for name, reply in self.good.items():
            try:
                result.good[name] = screen(name, reply)
            except ValueError as error:
                result.failed[name] = printable(str(error))
        return result


def ask(
    host: Host,
    nodes: Mapping[str, int],
    request: messages.Request,
    reply_type: type[Reply],
    attachments: Collection[bytes],
    timeout_s: float,
) -> Answers[Reply]:
    """Ask these devices, and once more, with attachments, those that say that they lack some."""
    answers, timeout = Answers[Reply](), timeout_s if host.deadlines else None

    def exchange(bodies: Mapping[str, bytes]) -> dict[str, Message]:
        sent = []
        for name, body in bodies.items():
            answers.bytes_down[name] += len(body)
            sent.append(new_message(content_of(body), nodes[name], request.message_type))
        received = host.grid.send_and_receive(sent, timeout=timeout) if sent else ()
        by_node = {reply.metadata.src_node_id: reply for reply in received}
        return {name: by_node[nodes[name]] for name in bodies if nodes[name] in by_node}

    replies = exchange(dict.fromkeys(nodes, msgspec.msgpack.encode(request)))
    lacking = defaultdict(list)
    for name, reply in list(replies.items()):
        if reply.has_error() and reply.error.code == messages.MISSING_ATTACHMENTS:
            lacking[replies.pop(name).error.reason or ""].append(name)
    again: dict[str, bytes] = {}
    for digests, names in lacking.items():
        wanted = tuple(blob for blob in attachments if messages.digest(blob) in digests)
        body = msgspec.msgpack.encode(msgspec.structs.replace(request, attachments=wanted))
        again |= dict.fromkeys(names, body)
    replies |= exchange(again)

    for name in sorted(nodes):
        if name not in replies:
            answers.failed[name] = NO_ANSWER
        elif replies[name].has_error():
            answers.failed[name] = printable(replies[name].error.reason or "it failed")
            if replies[name].error.code == messages.DECLINED:
                answers.declined.add(name)
            elif replies[name].error.code == messages.UNREACHABLE:
                answers.unreachable.add(name)
        else:
            body = body_of(replies.pop(name))
            answers.bytes_up[name] += len(body)
            try:
                answers.good[name] = msgspec.msgpack.decode(body, type=reply_type)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                answers.failed[name] = printable(f"its reply is malformed: {error}")
    return answers
