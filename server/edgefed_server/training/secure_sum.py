"""The server's side of a secure sum: four exchanges, of which only the last reveals anything."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from edgefed_common import messages
from edgefed_common.errors import EdgefedError
from edgefed_common.secure import fixed_point, masking
from edgefed_common.secure.masking import Circle, SumError
from edgefed_common.secure.shamir import SHARE_BYTES
from edgefed_common.secure.summands import Summand
from edgefed_common.settings import MOST_SUMMED
from edgefed_common.wording import listed, plural
from edgefed_server import measured
from edgefed_server.training.transport import Answers

Ask = Callable[[Mapping[str, messages.Request]], Answers[messages.StepReply]]


@dataclass
class Summed:
    """`answers` has what the sum cost each device that is in it, or would have been."""

    answers: Answers[messages.Usage] = field(default_factory=Answers)
    total: Any = None
    """None if the sum was given up."""
    repeats: bool = False
    """It was given up because it was made before and cannot be made the same again."""
    spoiled: str | None = None
    """Why a sum that was unmasked is of no use."""
    cautions: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """It stands where a device's name would, and is the same for the same devices."""
        digest = hashlib.sha256(msgspec.msgpack.encode(sorted(self.answers.good))).hexdigest()
        return f"the sum of {plural(len(self.answers.good), 'device')} ({digest[:8]})"


class _TooFewError(Exception):
    pass


def secure_sum(
    ask: Ask, names: Collection[str], asked: messages.Request, summand: Summand, quorum: int = 0
) -> Summed:
    """Sum what these devices would answer to `asked`, if at least `quorum` of them count."""
    if len(names) > MOST_SUMMED:
        raise EdgefedError(f"a secure sum takes at most {MOST_SUMMED:,} devices; use --devices")
    exchange = _Exchange(ask, asked, summand, quorum)
    summed = exchange.summed
    try:
        summed.total = exchange.run(names)
    except _TooFewError as few:
        if len(summed.answers.good) >= quorum:  # Or the round would seem to have its quorum.
            exchange.drop(summed.answers.good, f"the sum was given up: {few}")
    except (SumError, ValueError) as error:
        summed.spoiled = str(error) if isinstance(error, SumError) else f"the sum is wrong: {error}"
        exchange.drop(summed.answers.good, summed.spoiled)
    return summed


class _Exchange:
    def __init__(self, ask: Ask, asked: messages.Request, summand: Summand, quorum: int) -> None:
        self.summed = Summed()
        self._ask, self._summand, self._quorum = ask, summand, quorum
        self._header: dict[str, Any] = asked.header() | {"sum": secrets.token_bytes(16)}
        training = isinstance(asked, messages.TrainRequest)
        self._opening = (messages.TrainSumRequest if training else messages.SumRequest)(
            **self._header,
            asked_type=asked.message_type,
            asked=msgspec.msgpack.encode(asked),
            summand=msgspec.msgpack.encode(summand),
        )

    def run(self, names: Collection[str]) -> Any:
        header, fields = self._header, self._summand.fields()
        keys = self._keys(names)
        place = {name: number for number, name in enumerate(keys)}
        least = masking.threshold(len(keys))

        request = messages.SharesRequest(**header, keys=keys)
        replies = self._step(dict.fromkeys(keys, request), len(keys) * masking.LETTER_BYTES, least)
        letters = {place[name]: _cut(own, masking.LETTER_BYTES) for name, own in replies.items()}

        requests = {
            name: messages.MaskRequest(
                **header, letters={sender: own[place[name]] for sender, own in letters.items()}
            )
            for name in replies
        }
        replies = self._step(
            requests, masking.CHECK_BYTES + fixed_point.vector_bytes(fields), least
        )
        masked = {place[name]: vector for name, vector in replies.items()}

        # A device that is lost from here on still counts.
        last = messages.UnmaskRequest(**header, counted=tuple(masked))
        shares, _ = self._put(dict.fromkeys(replies, last), len(letters) * SHARE_BYTES)
        if len(shares.good) < least:
            self._take_failures(shares)
            raise _TooFewError(f"{len(shares.good)} of the {least} needed helped to unmask it")
        revealed = {place[name]: _cut(own, SHARE_BYTES) for name, own in shares.good.items()}
        circle = Circle(self._opening.purpose(), [*keys.values()])
        total = masking.unmask(circle, [*letters], masked, revealed)
        return self._summand.total(fixed_point.decode(fields, total, len(masked)), len(masked))

    def drop(self, names: Collection[str], reason: str) -> None:
        self._take_failures(Answers(failed=dict.fromkeys(names, reason)))

    def _keys(self, names: Collection[str]) -> dict[str, bytes]:
        """A sum that was unmasked before can be had again only from the very same devices."""
        answers, replies = self._put(dict.fromkeys(names, self._opening), masking.KEYS_BYTES)
        self._take_failures(answers)
        self.summed.cautions = {name: own.cautions for name, own in replies.items()}
        keys = answers.good
        earlier = {frozenset(reply.earlier) for reply in replies.values() if reply.earlier}
        changed = messages.SUMMED_BEFORE in answers.failed.values()
        if changed or len(earlier) > 1 or not all(own <= keys.keys() for own in earlier):
            self.summed.repeats = True
            absent = sorted(frozenset().union(*earlier) - keys.keys())
            raise _TooFewError(f"it was made before with {listed(absent or ['other figures'])}")
        for own in earlier:
            self.drop(keys.keys() - own, "the sum was made before without it")
            keys = {name: key for name, key in keys.items() if name in own}
        self._require(masking.threshold(len(keys)))
        return keys

    def _step(
        self, requests: Mapping[str, messages.Request], size: int, least: int
    ) -> dict[str, bytes]:
        answers, _ = self._put(requests, size)
        self._take_failures(answers)
        self._require(least)
        return answers.good

    def _put(
        self, requests: Mapping[str, messages.Request], size: int
    ) -> tuple[Answers[bytes], dict[str, messages.StepReply]]:
        def content(_: str, reply: messages.StepReply) -> bytes:
            if len(reply.content) != size:
                raise ValueError(f"it sent {len(reply.content):,} bytes in place of {size:,}")
            return reply.content

        replies, costs = self._ask(requests), self.summed.answers
        costs.add_costs(replies)
        for name, reply in replies.good.items():
            before = costs.good.get(name)
            costs.good[name] = _together(before, reply.usage) if before else reply.usage
        return replies.screened(content), replies.good

    def _take_failures(self, answers: Answers[Any]) -> None:
        own = self.summed.answers
        own.failed |= answers.failed
        own.declined |= answers.declined
        own.unreachable |= answers.unreachable
        own.good = {name: usage for name, usage in own.good.items() if name not in own.failed}

    def _require(self, least: int) -> None:
        needed = max(least, self._quorum)
        if (count := len(self.summed.answers.good)) < needed:
            raise _TooFewError(f"it had {count} of the {needed} devices that it needs")


def _cut(content: bytes, size: int) -> list[bytes]:
    return [content[start : start + size] for start in range(0, len(content), size)]


def _together(first: messages.Usage, second: messages.Usage) -> messages.Usage:
    both = (first, second)
    return messages.Usage(
        first.seconds + second.seconds,
        first.cpu_seconds + second.cpu_seconds,
        max(first.ram_mb, second.ram_mb),
        measured.total(usage.energy_joules for usage in both),
        first.energy_estimated or second.energy_estimated,
        measured.most(usage.temperature_c for usage in both),
    )
