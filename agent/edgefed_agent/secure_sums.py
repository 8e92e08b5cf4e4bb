"""A device's side of secure sums, and its memory of those that it helped to unmask."""

import hashlib
import json
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from edgefed_agent.meters import Meter
from edgefed_common import messages
from edgefed_common.errors import EdgefedError
from edgefed_common.secure import fixed_point
from edgefed_common.secure.summands import Summand
from edgefed_common.stored import check_format

if TYPE_CHECKING:
    import sqlite3

    from edgefed_common.secure.masking import Contributor

_FORMAT = 1
_REMEMBERED = 5_000
_UNDER_WAY = 4
"""The round loop and the publisher each run one sum at a time, and may abandon it."""

_ASKED = {request.message_type: request for request in messages.SUMMABLE}
_OwnAnswer = Callable[[messages.Request], Any]


@dataclass
class _Sum:
    topic: bytes
    digest: bytes
    """Of the device's own vector."""
    contributor: "Contributor"
    names: Sequence[str] = ()


class SecureSums:
    """Two sums of one thing would give the server their difference. So a device that has helped to
    unmask a sum joins another of the same thing only with the same vector and the same devices.
    """

    def __init__(self, record: Path | str = ":memory:") -> None:
        self._record = record
        self._sums: dict[bytes, _Sum] = {}
        self._lock = threading.Lock()

    def answer(
        self, request: messages.StepRequest, own_answer: _OwnAnswer, meter: Meter
    ) -> messages.StepReply:
        usage = meter.start()
        if not isinstance(request, messages.SumRequest):
            return messages.StepReply(self._step(request), usage())
        try:  # It takes 10 MB, which an agent that is never asked for a sum is spared.
            from edgefed_common.secure.masking import Contributor
        except ImportError:
            raise EdgefedError(
                "secure aggregation needs `pip install cryptography` there"
            ) from None

        if request.asked_type not in _ASKED:
            raise EdgefedError(f"it cannot sum {request.asked_type}; upgrade its agent")
        asked = msgspec.msgpack.decode(request.asked, type=_ASKED[request.asked_type])
        summand = msgspec.msgpack.decode(request.summand, type=Summand)
        survey = own_answer(messages.SurveyRequest(**asked.header())).survey
        reply = own_answer(msgspec.structs.replace(asked, attachments=request.attachments))
        vector = fixed_point.encode(summand.fields(), summand.figures(reply, survey))
        topic = hashlib.sha256(msgspec.msgpack.encode([asked.topic(), type(summand).__name__]))
        own = _Sum(
            topic.digest(), hashlib.sha256(vector).digest(), Contributor(request.purpose(), vector)
        )
        with self._lock:
            earlier = self._earlier(own)
            self._sums = dict([*self._sums.items()][1 - _UNDER_WAY :]) | {request.sum: own}
        return messages.StepReply(own.contributor.keys, usage(), earlier, summand.cautions(survey))

    def _step(self, request: messages.StepRequest) -> bytes:
        with self._lock:
            # Taken out, so that any refusal ends the sum.
            if (own := self._sums.pop(request.sum, None)) is None:
                raise EdgefedError("it has no such sum under way; its agent may have restarted")
            match request:
                case messages.SharesRequest():
                    own.names = [*request.keys]
                    self._check_repeat(own, own.names)
                    content = b"".join(own.contributor.share([*request.keys.values()]))
                case messages.MaskRequest():
                    content = own.contributor.mask(request.letters)
                case messages.UnmaskRequest():
                    shares = own.contributor.reveal(request.counted)
                    self._remember(own, [own.names[place] for place in request.counted])
                    return b"".join(shares)
            self._sums[request.sum] = own
            return content

    def _earlier(self, own: _Sum) -> tuple[str, ...]:
        query = "SELECT digest, names FROM unmasked WHERE topic = ?"
        digest, names = self._database.execute(query, [own.topic]).fetchone() or (own.digest, "[]")
        if digest != own.digest:
            raise EdgefedError(messages.SUMMED_BEFORE)
        return tuple(json.loads(names))

    def _check_repeat(self, own: _Sum, names: Sequence[str]) -> None:
        if (earlier := self._earlier(own)) and sorted(names) != sorted(earlier):
            raise EdgefedError(messages.SUMMED_BEFORE)

    def _remember(self, own: _Sum, names: Sequence[str]) -> None:
        """On disk before any share leaves the device."""
        self._check_repeat(own, names)
        with self._database as database:
            row = (own.topic, own.digest, json.dumps(names))
            last = database.execute("REPLACE INTO unmasked VALUES (?, ?, ?)", row).lastrowid or 0
            database.execute("DELETE FROM unmasked WHERE rowid <= ?", [last - _REMEMBERED])

    @cached_property
    def _database(self) -> "sqlite3.Connection":
        import sqlite3

        try:
            if isinstance(self._record, Path):
                self._record.touch(0o600)
            database = sqlite3.connect(self._record, check_same_thread=False)
            (found,) = database.execute("PRAGMA user_version").fetchone()
            check_format(self._record, found, _FORMAT)
            database.executescript(
                "CREATE TABLE IF NOT EXISTS unmasked (topic BLOB UNIQUE, digest BLOB, names TEXT);"
                f"PRAGMA user_version = {_FORMAT};"
            )
        except (sqlite3.Error, OSError) as error:
            raise EdgefedError(
                f"cannot open {self._record} ({error}); if it is damaged, remove it while no "
                "training session is unfinished"
            ) from None
        return database
