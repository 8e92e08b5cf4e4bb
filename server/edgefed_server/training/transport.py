"""Putting one request to many devices through a grid, and decoding what comes back."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Generic, TypeVar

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
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """How long the server waited for each, on a grid with deadlines."""
    summed: dict[str, Reply] | None = None
    """Under secure aggregation, the figures that `good` is without. The names are no device's."""

    def figures(self) -> dict[str, Reply]:
        return self.good if self.summed is None else self.summed

    def silent(self) -> list[str]:
        """Those that hung. They are not waited for a second time in the same round."""
        return [name for name, why in self.failed.items() if why == NO_ANSWER]

    def add_costs(self, other: "Answers[Any]") -> None:
        """Charge a further exchange's traffic and waiting to this one."""
        for name in other.bytes_down:
            self.bytes_up[name] += other.bytes_up[name]
            self.bytes_down[name] += other.bytes_down[name]
            self.seconds[name] += other.seconds[name]

    def screened(self, screen: Callable[[str, Reply], Screened]) -> "Answers[Screened]":
        """Pass each reply through `screen`, which raises ValueError to reject it."""
        result: Answers[Any] = replace(self, good={}, failed=dict(self.failed))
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
    instead: Mapping[str, messages.Request] | None = None,
) -> Answers[Reply]:
    """`instead` has the requests, of the same type, of the devices that get one of their own."""
    requests = {name: (node, (instead or {}).get(name, request)) for name, node in nodes.items()}
    return ask_each(host, requests, reply_type, attachments, timeout_s)


def ask_each(
    host: Host,
    requests: Mapping[str, tuple[int, messages.Request]],
    reply_type: type[Reply],
    attachments: Collection[bytes],
    timeout_s: float,
) -> Answers[Reply]:
    """Ask each device's node. One that says that it lacks attachments is sent them at once."""
    answers, started = Answers[Reply](), time.monotonic()
    nodes = {name: node for name, (node, _) in requests.items()}
    distinct = {id(request): request for _, request in requests.values()}
    names, supplied = {node: name for name, node in nodes.items()}, set()

    @cache
    def body_with(key: int, digests: str) -> bytes:
        wanted = tuple(blob for blob in attachments if digests and messages.digest(blob) in digests)
        return msgspec.msgpack.encode(msgspec.structs.replace(distinct[key], attachments=wanted))

    def message(name: str, digests: str = "") -> Message:
        node, request = requests[name]
        answers.bytes_down[name] += len(body := body_with(id(request), digests))
        return new_message(content_of(body), node, request.message_type)

    def follow_up(reply: Message) -> Message | None:
        if (name := names.get(reply.metadata.src_node_id)) is None:
            return None  # A SuperLink answers in its own name for a node that has gone.
        waited[name] = time.monotonic() - started
        lacks = reply.has_error() and reply.error.code == messages.MISSING_ATTACHMENTS
        if not lacks or name in supplied:
            return None
        supplied.add(name)
        return message(name, reply.error.reason or "")

    waited: dict[str, float] = {}
    sent, timeout = list(map(message, nodes)), timeout_s if host.deadlines else None
    received = (
        host.grid.send_and_receive(sent, timeout=timeout, follow_up=follow_up) if sent else ()
    )
    replies = {names.get(reply.metadata.src_node_id): reply for reply in received}
    del sent, received
    if host.deadlines:
        answers.seconds |= {name: waited[name] if name in replies else timeout_s for name in nodes}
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
