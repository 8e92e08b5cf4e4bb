"""Who takes part in a training session. Devices join and leave at any time."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from edgefed_common import messages
from edgefed_common.data import Survey
from edgefed_common.settings import Settings
from edgefed_common.wording import printable
from edgefed_server.events import LeftOut, Waiting
from edgefed_server.training.asking import NO_ANSWER, ask
from edgefed_server.training.host import Host

_POLL_S = 0.1
_REMINDER_S = 30.0


@dataclass(frozen=True)
class Member:
    node_id: int
    engine: messages.EngineName
    survey: Survey


class Roll:
    def __init__(self, host: Host, settings: Settings, session: str) -> None:
        self.members: dict[str, Member] = {}
        self.left_out: dict[str, str] = {}
        self.misfit: Callable[[Member], str | None] = lambda member: None
        """Why a newcomer cannot take part, once the schema and the plan are fixed."""
        self._host = host
        self._settings = settings
        self._request = messages.SurveyRequest(
            version=messages.VERSION, session=session, dataset=settings.dataset
        )
        self._refused: set[int] = set()
        self._cut_off: set[int] = set()
        """Those whose link broke in the latest survey. They are asked again when they are back."""

    def online(self) -> list[str]:
        nodes = set(self._host.grid.get_node_ids())
        return sorted(
            name for name, member in list(self.members.items()) if member.node_id in nodes
        )

    def nodes(self, names: Collection[str]) -> dict[str, int]:
        return {name: self.members[name].node_id for name in names}

    def leave_out(self, reasons: dict[str, str]) -> None:
        for name in reasons.keys() & self.members.keys():
            self._refused.add(self.members.pop(name).node_id)
        if news := {name: why for name, why in reasons.items() if self.left_out.get(name) != why}:
            self.left_out |= news
            self._host.tell(LeftOut(news))

    def wait_for_start(self) -> bool:
        """A device that is left out has still turned up: the rest need not wait for it."""
        needed = self._settings.devices_needed

        def enough(online: list[str]) -> bool:
            return bool(online) and len(online) + len(self._refused | self._cut_off) >= needed

        return self._wait(needed, enough)

    def wait_for(self, needed: int) -> bool:
        """Whether this many members are online, now or within the longest wait."""
        return self._wait(needed, lambda online: len(online) >= needed)

    def wait_for_return(self, names: Collection[str]) -> None:
        """Give the devices of an interrupted training session the time to reconnect."""
        self._wait(len(names), lambda online: set(names) <= {*online, *self.left_out})

    def _wait(self, needed: int, enough: Callable[[list[str]], bool]) -> bool:
        deadline = time.monotonic() + self._settings.longest_wait_s
        told: list[str] | None = None
        remind_at = 0.0
        while not self._host.stop.is_set():
            self._survey_newcomers()
            online, now = self.online(), time.monotonic()
            if enough(online):
                return True
            if now >= deadline or self._nobody_else_can_come():
                return False
            if online != told or now >= remind_at:
                absent = {*self._wanted().values(), *self.members} - {*online, *self.left_out}
                self._host.tell(Waiting(online, sorted(absent), needed, deadline - now))
                told, remind_at = online, now + _REMINDER_S
            self._host.stop.wait(_POLL_S)
        return False

    def _nobody_else_can_come(self) -> bool:
        """Simulated clients are all there from the start. So is a fleet that is all left out."""
        wanted = self._wanted().keys()
        return self._host.simulation is not None or (bool(wanted) and wanted <= self._refused)

    def _wanted(self) -> dict[int, str]:
        return {node: name for node, name in self._host.enrolled().items() if self._picked(name)}

    def _picked(self, name: str) -> bool:
        return not self._settings.devices or name in self._settings.devices

    def _survey_newcomers(self) -> None:
        nodes = set(self._host.grid.get_node_ids())
        self._refused &= nodes  # One that reconnects may have been put right: ask it again.
        nodes -= self._refused | {member.node_id for member in self.members.values()}
        self._cut_off = set()
        if not nodes:
            return
        enrolled = self._host.enrolled()
        asked = {
            enrolled.get(node, f"node {node}"): node
            for node in nodes
            if node not in enrolled or self._picked(enrolled[node])
        }
        timeout_s = None if self._host.simulation else self._settings.longest_wait_s
        answers = ask(self._host.grid, asked, self._request, messages.SurveyReply, (), timeout_s)
        reasons = answers.failed
        self._cut_off = {asked[name] for name in answers.unreachable}
        answered = {asked[name] for name, why in reasons.items() if why != NO_ANSWER}
        self._refused |= answered - self._cut_off
        for label, reply in answers.good.items():
            member = Member(asked[label], reply.engine, reply.survey)
            name = enrolled.get(member.node_id) or printable(reply.name)
            if not self._picked(name):
                continue
            if member.node_id not in enrolled and name in self.online():
                reasons[label] = f"another node is already called {name}"
                self._refused.add(member.node_id)
                continue
            if reason := self.misfit(member):
                reasons[name] = reason
                self._refused.add(member.node_id)
            else:
                self.members[name] = member
                self.left_out.pop(name, None)
        self.leave_out(reasons)
