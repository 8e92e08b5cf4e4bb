"""Who takes part in a training session. Devices join and leave at any time."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from edgefed_common import input_statistics, messages
from edgefed_common.data import Survey
from edgefed_common.data.names import fold
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.wording import by_reason, listed, printable
from edgefed_server.events import LeftOut, Level, Notice, Notices, Waiting
from edgefed_server.schema import misfit, needs_for, too_old
from edgefed_server.scores import capped
from edgefed_server.training.host import Host
from edgefed_server.training.screening import screen_figures
from edgefed_server.training.state import Halt
from edgefed_server.training.transport import NO_ANSWER, Answers, ask

_POLL_S = 0.1
_REMINDER_S = 30.0
_PATIENCE = 10
"""A survey that went unanswered is not asked again for this many times as long as it took."""


@dataclass(frozen=True)
class Member:
    node_id: int
    engine: messages.EngineName
    survey: Survey
    abilities: tuple[str, ...]
    room_mb: float | None = None

    def lacking(self, needs: Collection[str] = messages.ABILITIES) -> set[str]:
        return set(needs) - set(self.abilities)

    def trainable_rows(self, schema: Schema) -> int:
        """A late joiner may have classes that the model lacks, and passes over their rows."""
        if not schema.classes:
            return self.survey.training_rows
        known = set(map(fold, schema.classes))
        return sum(n for name, n in self.survey.class_counts.items() if fold(name) in known)


def unfit(member: Member, schema: Schema, plan: Plan, needs: Collection[str]) -> str | None:
    """Why a device cannot train this model."""
    if why := too_old(member.survey, member.lacking(needs), schema):
        return why
    if plan.unsupported and member.engine != "keras":
        return (
            f"cannot train {', '.join(plan.unsupported)} on LiteRT; replace that, or use the "
            "Keras engine (--engine keras)"
        )
    if member.engine == "litert" and member.room_mb and member.room_mb < plan.agent_mb:
        return (
            f"has room for {member.room_mb:,.0f} MB, and this model needs about "
            f"{plan.agent_mb:,.0f} MB; give the agent more memory, lower --batch-size or choose a "
            "smaller model"
        )
    if (why := misfit(member.survey, schema)) or member.trainable_rows(schema):
        return why
    return "has none of the model's classes"


class Roster:
    def __init__(
        self, host: Host, settings: Settings, session: str, earlier: "Roster | None" = None
    ) -> None:
        self.host, self.settings = host, settings
        self.members: dict[str, Member] = earlier.members if earlier else {}
        self.left_out: dict[str, str] = earlier.left_out if earlier else {}
        self.notices: Notices = earlier.notices if earlier else {}
        self.header: dict[str, Any] = {
            "version": messages.VERSION,
            "session": session,
            "dataset": settings.dataset,
            "task": settings.task,
            "windowing": settings.windowing,
        }
        self._refused: set[int] = earlier._refused if earlier else set()
        self._resting: dict[int, float] = earlier._resting if earlier else {}
        """Until when a node that did not answer its survey is asked only if it is needed."""
        self._stale: set[int] = set()
        """Members whose survey is out of date."""
        self._cut_off: set[int] = set()
        """Those whose link broke in the latest survey. They are asked again when they are back."""

    def online(self) -> list[str]:
        nodes = set(self.host.grid.get_node_ids())
        return sorted(
            name for name, member in list(self.members.items()) if member.node_id in nodes
        )

    def why_not(self, name: str, member: Member) -> str | None:
        """Why a newcomer cannot take part. Until there is a model, any can that knows the task."""
        if lacking := member.lacking(needs_for(self.settings.task, bool(self.settings.window))):
            return f"has an agent too old for {listed(sorted(lacking))}; upgrade it"
        return None

    def statistics(
        self, kind: input_statistics.Kind, schema: Schema, names: Collection[str]
    ) -> tuple[Floats | None, Answers[messages.Usage]]:
        """The mean of these devices' figures, if any gave them, and what that cost each."""
        attachment, settings = msgspec.msgpack.encode(schema), self.settings
        request = messages.StatisticsRequest(
            **self.header, schema=messages.digest(attachment), kind=kind
        )
        nodes = {name: self.members[name].node_id for name in names}
        replies = ask(
            self.host,
            nodes,
            request,
            messages.StatisticsReply,
            [attachment],
            settings.longest_wait_s,
        )
        figures = replies.screened(lambda _, reply: screen_figures(reply, kind, schema))
        costs = figures.screened(lambda name, _: replies.good[name].usage)
        if not figures.good:
            return None, costs
        rows = {name: self.members[name].survey.training_rows for name in figures.good}
        shares = [*capped(rows, settings.max_weight_ratio).values()]
        return np.average([*figures.good.values()], axis=0, weights=shares), costs

    def survey_request(self) -> messages.Request:
        secure = self.settings.secure_aggregation
        return (messages.OutlineRequest if secure else messages.SurveyRequest)(**self.header)

    def note(self, text: str, level: Level = "note") -> None:
        """Tell something once, and keep it for the summary."""
        if text not in self.notices:
            self.notices[text] = level
            self.host.tell(Notice(text, level))

    def leave_out(self, reasons: dict[str, str]) -> None:
        for name in reasons.keys() & self.members.keys():
            self._refused.add(self.members.pop(name).node_id)
        if news := {name: why for name, why in reasons.items() if self.left_out.get(name) != why}:
            self.left_out |= news
            self.host.tell(LeftOut(news))

    def wait_for_start(self) -> bool:
        """A device that is left out has still turned up: the rest need not wait for it."""
        needed = self.settings.devices_needed

        def enough(online: list[str]) -> bool:
            return bool(online) and len(online) + len(self._refused | self._cut_off) >= needed

        return self._wait(needed, enough)

    def require(self, needed: int) -> None:
        """Halt unless this many members are online, now or within the longest wait."""
        if self._wait(needed, lambda online: len(online) >= needed):
            return
        self.halt_if_stopped()
        online = self.online()
        gone = sorted(self.members.keys() - set(online))
        causes = [*[f"gone: {listed(gone)}"] * bool(gone), *by_reason(self.left_out)[:3]]
        raise Halt(
            "aborted",
            f"only {len(online)} of the {needed} devices needed were online within "
            f"{self.settings.longest_wait_s:g} s" + "".join(f"; {cause}" for cause in causes),
        )

    def halt_if_stopped(self) -> None:
        if self.host.stop.is_set():
            raise Halt("aborted", "it was told to stop")

    def wait_for_return(self, names: Collection[str]) -> None:
        """Give the devices of an interrupted training session the time to reconnect."""
        self._wait(len(names), lambda online: set(names) <= {*online, *self.left_out})

    def _wait(self, needed: int, enough: Callable[[list[str]], bool]) -> bool:
        deadline = time.monotonic() + self.settings.longest_wait_s
        told: list[str] | None = None
        remind_at = 0.0
        while not self.host.stop.is_set():
            self._survey_newcomers(needed=not enough(self.online()))
            online, now = self.online(), time.monotonic()
            if enough(online):
                return True
            if now >= deadline or self._nobody_else_can_come():
                return False
            if online != told or now >= remind_at:
                absent = {*self._wanted().values(), *self.members} - {*online, *self.left_out}
                self.host.tell(Waiting(online, sorted(absent), needed, deadline - now))
                told, remind_at = online, now + _REMINDER_S
            self.host.stop.wait(_POLL_S)
        return False

    def _nobody_else_can_come(self) -> bool:
        wanted = self._wanted().keys()
        return self.host.fixed_members or (bool(wanted) and wanted <= self._refused)

    def _wanted(self) -> dict[int, str]:
        return {node: name for node, name in self.host.enrolled().items() if self._picked(name)}

    def _picked(self, name: str) -> bool:
        return not self.settings.devices or name in self.settings.devices

    def _survey_newcomers(self, needed: bool) -> None:
        """Those that the round can do without get no longer than a round's deadline."""
        nodes, started = set(self.host.grid.get_node_ids()), time.monotonic()
        self._refused &= nodes  # One that reconnects may have been put right: ask it again.
        nodes -= self._refused | {member.node_id for member in self.members.values()} - self._stale
        nodes = {node for node in nodes if needed or self._resting.get(node, 0) <= started}
        self._cut_off = set()
        if not nodes:
            return
        enrolled = self.host.enrolled()
        asked = {
            enrolled.get(node, f"node {node}"): node
            for node in nodes
            if node not in enrolled or self._picked(enrolled[node])
        }
        timeout_s = self.settings.longest_wait_s if needed else self.settings.round_timeout_s
        answers = ask(self.host, asked, self.survey_request(), messages.SurveyReply, (), timeout_s)
        reasons = answers.failed | {
            name: "has an agent too old for --secure-aggregation; upgrade it"
            for name, why in answers.failed.items()
            if f"cannot answer {messages.OutlineRequest.message_type}" in why  # As 0.1.0 says
        }
        self._cut_off = {asked[name] for name in answers.unreachable}
        silent = {asked[name] for name, why in reasons.items() if why == NO_ANSWER}
        self._resting |= dict.fromkeys(silent, time.monotonic() + _PATIENCE * timeout_s)
        self._refused |= {asked[name] for name in reasons} - silent - self._cut_off
        # A member is surveyed again as a newcomer is, and may fail as one does.
        again = {name for name, member in self.members.items() if member.node_id in nodes}
        earlier, self._stale = {name: self.members[name] for name in again}, self._stale - nodes
        for label, reply in answers.good.items():
            member = Member(
                asked[label], reply.engine, reply.survey, reply.abilities, reply.room_mb
            )
            name = enrolled.get(member.node_id) or printable(reply.name)
            if not self._picked(name):
                continue
            if member.node_id not in enrolled and name in set(self.online()) - again:
                reasons[label] = f"another node is already called {name}"
                self._refused.add(member.node_id)
                continue
            if reason := self.why_not(name, member):
                reasons[name] = reason
                self._refused.add(member.node_id)
            else:
                if name in again and (was := earlier[name].survey.rows) != member.survey.rows:
                    self.note(f"{name} has {member.survey.rows:,} rows now, and had {was:,}")
                self.members[name] = member
                self.left_out.pop(name, None)
        self.leave_out(reasons)
        self._refused -= silent | self._cut_off
