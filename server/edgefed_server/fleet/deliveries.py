"""Bringing the live version of each model to each agent that is connected.

Commands change the registry from other processes, so it is polled. An agent is asked what it holds
when it connects and when a version changes, and is sent what differs.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from edgefed_common import messages
from edgefed_common.errors import EdgefedError
from edgefed_common.link import frames
from edgefed_common.wording import listed, printable
from edgefed_server.fleet.links import Link, Links
from edgefed_server.fleet.reply_limits import excess, limit_of
from edgefed_server.registry.catalog import Catalog
from edgefed_server.registry.versions import IndexEntry
from edgefed_server.run_folder import TFLITE
from edgefed_server.schema import needs_of

log = logging.getLogger(__name__)

Reply = TypeVar("Reply")

_HEADER: dict[str, Any] = {"version": messages.VERSION, "session": ""}
_AT_ONCE = 16
"""Each model that is on its way is a copy in memory."""
_SENDING_S = 300.0
_RETRY_S = 60.0
_TOO_OLD = "its agent is too old {}; upgrade it"


@dataclass
class Holder:
    """What is known of one agent's models."""

    link: Link
    offered: dict[str, str] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    """Of the live models that it holds."""
    lacking: dict[str, str] = field(default_factory=dict)
    """Why it does not hold the others."""
    task: asyncio.Task[None] | None = None
    retry_at: float | None = None


class _NotDeliveredError(Exception):
    """Its text is the reason."""


class Deliveries:
    """Only the event loop changes anything here."""

    def __init__(self, registry: Catalog, links: Links) -> None:
        self.holders: dict[str, Holder] = {}
        self._registry, self._links = registry, links
        self._live: dict[str, tuple[IndexEntry, messages.Published]] = {}
        self._turn, self._senders = asyncio.Lock(), asyncio.Semaphore(_AT_ONCE)

    async def look(self) -> None:
        """Start whatever is due."""
        async with self._turn:
            self._live = await asyncio.to_thread(self._read_live)
            models = [model for _, model in self._live.values()]
            offered = {model.name: model.identity for model in models}
            for name, link in self._links.online().items():
                holder = self.holders.get(name)
                if holder is None or holder.link is not link:
                    holder = self.holders[name] = Holder(link)
                again = holder.retry_at is not None and time.monotonic() > holder.retry_at
                if (holder.offered != offered or again) and not _busy(holder):
                    holder.offered, holder.retry_at = offered, None
                    holder.task = asyncio.create_task(self._supply(holder, models))

    async def settle(self, patience_s: float) -> None:
        """Return when the agents have all that is live now, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                await self.look()
                while tasks := [h.task for h in self.holders.values() if h.task and _busy(h)]:
                    await asyncio.wait(tasks)
                    await self.look()

    def _read_live(self) -> dict[str, tuple[IndexEntry, messages.Published]]:
        """A damaged model is among the server's faults, and agents keep the one that they have."""
        found = {}
        for name in self._registry.names():
            with suppress(EdgefedError, OSError):
                entries, known = self._registry.known(name).entries, self._live.get(name)
                unchanged = known and known[0] == entries[-1]
                found[name] = known if known and unchanged else self._packed(name, entries)
        return found

    def _packed(
        self, name: str, entries: tuple[IndexEntry, ...]
    ) -> tuple[IndexEntry, messages.Published]:
        file, family = TFLITE["float32"], []
        for entry in entries:
            with suppress(EdgefedError):
                sha256 = self._registry.version(name, entry.version).files[file].sha256
                family.append(sha256[: messages.DIGEST_LENGTH])
        live = self._registry.version(name, entries[-1].version)
        identity = messages.digest(msgspec.msgpack.encode([live.version, live.files]))
        tflite = self._registry.read(live, file)
        return entries[-1], messages.Published(
            name, live.version, identity, live.schema, tflite, tuple(dict.fromkeys(family))
        )

    async def _supply(self, holder: Holder, models: list[messages.Published]) -> None:
        link, lacking = holder.link, {}
        try:
            # No deadline: a device that is training answers when it is done.
            held = await _ask(link, messages.ModelsRequest(**_HEADER), messages.ModelsReply)
        except _NotDeliveredError as error:
            lacking = {model.name: str(error) for model in models}
        else:
            for model in models:
                if needs := sorted({*needs_of(model.schema)} - {*held.abilities}):
                    lacking[model.name] = _TOO_OLD.format(f"for this model ({listed(needs)})")
                elif held.models.get(model.name) != model.identity and (
                    why := await self._send(link, model)
                ):
                    lacking[model.name], holder.retry_at = why, time.monotonic() + _RETRY_S
        for name, why in lacking.items():
            if holder.lacking.get(name) != why and not link.closed:
                log.warning("%s lacks the live version of %s: %s", link.name, name, why)
        holder.versions = {one.name: one.version for one in models if one.name not in lacking}
        holder.lacking = lacking

    async def _send(self, link: Link, model: messages.Published) -> str | None:
        """Why it did not arrive."""
        try:
            async with self._senders, asyncio.timeout(_SENDING_S):
                await _ask(link, messages.KeepRequest(**_HEADER, model=model), messages.ModelsReply)
        except TimeoutError:
            return f"it did not take the model within {_SENDING_S:g} s"
        except _NotDeliveredError as error:
            return str(error)
        return None


def _busy(holder: Holder) -> bool:
    return holder.task is not None and not holder.task.done()


async def _ask(link: Link, request: messages.Request, reply_type: type[Reply]) -> Reply:
    body = msgspec.msgpack.encode(request)
    if link.closed or not frames.fits(body, frames.LARGEST_REQUEST_BYTES):
        raise _NotDeliveredError(link.closed or "the model is too large for the link")
    outcome = await link.ask(request.message_type, body)
    if isinstance(outcome, frames.Failure):
        if f"cannot answer {request.message_type}" in outcome.reason:  # As release 0.1.0 says
            raise _NotDeliveredError(_TOO_OLD.format("to keep live models"))
        raise _NotDeliveredError(printable(outcome.reason))
    if why := excess(outcome.body, limit_of(request.message_type, len(body))):
        raise _NotDeliveredError(why)
    try:
        return msgspec.msgpack.decode(outcome.body, type=reply_type)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise _NotDeliveredError(printable(f"its reply is malformed: {error}")) from None
