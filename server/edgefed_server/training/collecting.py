"""Getting a round's updates: waiting for devices, sampling them, and holding out for the quorum."""

from dataclasses import dataclass

from edgefed_common.layout import Floats
from edgefed_common.settings import Settings
from edgefed_server.events import Notice
from edgefed_server.training import endings, sampling
from edgefed_server.training.asking import Answers
from edgefed_server.training.devices import Devices
from edgefed_server.training.endings import Halt
from edgefed_server.training.host import Host
from edgefed_server.training.private_rounds import PrivateRounds
from edgefed_server.training.roll import Roll
from edgefed_server.training.screening import Update

_ATTEMPTS = 3


@dataclass(frozen=True)
class Collected:
    sampled: list[str]
    updates: Answers[Update]
    has_quorum: bool


@dataclass(frozen=True)
class Collector:
    host: Host
    settings: Settings
    roll: Roll
    devices: Devices
    privacy: PrivateRounds | None

    def collect(self, model: Floats, number: int) -> Collected:
        """Raises Halt if the training session cannot go on."""
        failed: set[str] = set()
        for attempts_left in reversed(range(_ATTEMPTS)):
            sampled, quorum = self._sample(number, failed)
            dropped = sampling.dropouts(self.settings, sampled, number)
            asked = [name for name in sampled if name not in dropped]
            updates = self.devices.train(asked, model, number)
            endings.halt_if_stopped(self.host)
            has_quorum = len(updates.good) >= quorum
            # Trying again cannot help where it is the seeded dropouts that break the quorum.
            if len(updates.good) + len(dropped) >= quorum:
                if len(asked) > 1 or not dropped:
                    endings.halt_if_no_update_is_finite(updates, self.settings, number)
                updates.failed |= dict.fromkeys(dropped, sampling.DROPPED)
                return Collected(sampled, updates, has_quorum)
            failed.update(updates.failed)
            stand_ins = set(self.roll.online()).difference(sampled, failed)
            if not (stand_ins and attempts_left):
                endings.halt_if_no_update_is_finite(updates, self.settings, number)
            shortfall = endings.shortfall(updates, quorum, number)
            self.host.tell(Notice(shortfall))
            if updates.declined and attempts_left and not (stand_ins or self.host.simulation):
                # They said no, for heat perhaps: asking again at once would get the same.
                self.host.stop.wait(self.settings.longest_wait_s / _ATTEMPTS)
        raise Halt("aborted", f"after {_ATTEMPTS} attempts, {shortfall}")

    def _sample(self, number: int, failed: set[str]) -> tuple[list[str], int]:
        """The round's devices and its quorum."""
        settings = self.settings
        needed = sampling.quorum(settings, sampling.sample_size(settings, len(self.roll.members)))
        if not self.roll.wait_for(needed):
            endings.halt_if_stopped(self.host)
            raise endings.deserted(self.roll, needed, settings)
        sampled = sampling.sample(settings, self.roll.online(), number, failed)
        if self.privacy and not self.privacy.can_afford(sampled):
            raise Halt("budget_spent", f"another round would pass epsilon {settings.dp_epsilon:g}")
        # Amplification needs a release in every round, even of noise alone.
        return sampled, needed if settings.dp_sampling == "none" else 0
