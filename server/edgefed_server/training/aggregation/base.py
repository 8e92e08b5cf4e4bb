"""What every aggregator offers, and the exchange in which devices send their own updates."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace

from edgefed_common import messages
from edgefed_common.layout import Layout, Mask, TensorSpec
from edgefed_common.settings import Settings
from edgefed_common.tensors import Tensor
from edgefed_common.wording import by_reason, plural
from edgefed_server.events import Notice
from edgefed_server.lineage import Lineage
from edgefed_server.privacy.accountant import Guarantee
from edgefed_server.records import DROPPED, PrivacyResult
from edgefed_server.training import sampling, stopping
from edgefed_server.training.aggregation import strategies
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.roster import Roster
from edgefed_server.training.screening import Update
from edgefed_server.training.state import Halt, State
from edgefed_server.training.transport import Answers

_ATTEMPTS = 3


class Aggregator(ABC):
    steered_by_scores: ClassVar[bool] = True
    """Whether scores may pick the best round, and end training."""
    unread: ClassVar[tuple[str, ...]] = ()
    """The settings that have no effect with it."""

    def __init__(self, cohort: Cohort) -> None:
        self.cohort, self.settings = cohort, cohort.settings
        layout = cohort.plan.layout
        self.moves = _moving(layout) if cohort.setup.averages_statistics else layout.trainable()
        """The weights that updates may change. No device's fault, and no noise, reaches others."""

    @staticmethod
    @abstractmethod
    def check(settings: Settings, seeded: bool) -> None:
        """Raises InputError for settings that do not go with this aggregator."""

    @staticmethod
    def guarantee(roster: Roster, lineage: Lineage | None) -> Guarantee | None:
        """What it fixes before the first round."""
        return None

    def resume(self, state: State) -> None:  # noqa: B027
        """Take up a training session that was interrupted."""

    @abstractmethod
    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        """Have devices train, and move the weights. Raises Halt if training cannot go on."""

    def privacy(self) -> PrivacyResult | None:
        """What has been spent so far."""
        return None

    def quorum(self, sampled: Sequence[str], needed: int) -> int:
        """How many of these devices' updates make a round. It may raise Halt instead."""
        return needed

    def train(
        self, names: Sequence[str], request: messages.TrainRequest, state: State, quorum: int
    ) -> Answers[Update]:
        """One attempt at a round."""
        return self.cohort.train(names, request, state.model.array())

    def collect(self, state: State, number: int) -> tuple[list[str], Answers[Update], bool]:
        """The devices that were sampled, their updates, and whether those are a quorum."""
        cohort, settings, host = self.cohort, self.settings, self.cohort.host
        strategy = strategies.STRATEGIES[settings.strategy]
        mu = settings.proximal_mu if "proximal_mu" in strategy.settings else 0.0
        request = cohort.train_request(state.model.array(), number, mu, strategy.weighs_losses)
        failed: set[str] = set()
        for attempts_left in reversed(range(_ATTEMPTS)):
            needed = sampling.quorum(settings, sampling.sample_size(settings, len(cohort.members)))
            cohort.require(needed)
            sampled = sampling.sample(settings, cohort.online(), number, failed)
            quorum = self.quorum(sampled, needed)
            dropped = sampling.dropouts(settings, sampled, number)
            asked = [name for name in sampled if name not in dropped]
            updates = self.train(asked, request, state, quorum)
            cohort.halt_if_stopped()
            # Trying again cannot help where it is the seeded dropouts that break the quorum.
            if len(updates.good) + len(dropped) >= quorum:
                if len(asked) > 1 or not dropped:
                    stopping.halt_if_no_update_is_finite(updates, settings, number)
                if len(updates.good) < quorum:
                    cohort.note(
                        f"a round passes with no update where --dropout leaves fewer than "
                        f"{plural(quorum, 'device')}, as has happened"
                    )
                updates.failed |= dict.fromkeys(dropped, DROPPED)
                return sampled, updates, len(updates.good) >= quorum
            failed.update(updates.failed)
            stand_ins = set(cohort.online()).difference(sampled, failed)
            if not (stand_ins and attempts_left):
                stopping.halt_if_no_update_is_finite(updates, settings, number)
            causes = "; ".join(by_reason(updates.failed)[:3])
            shortfall = (
                f"round {number} had {len(updates.good)} of the {quorum} updates it needs "
                f"({causes})"
            )
            host.tell(Notice(shortfall))
            if updates.declined and attempts_left and host.deadlines and not stand_ins:
                # They said no, for heat perhaps: asking again at once would get the same.
                host.stop.wait(settings.longest_wait_s / _ATTEMPTS)
        raise Halt("aborted", f"after {_ATTEMPTS} attempts, {shortfall}")

    def step(self, state: State, parts: Sequence[strategies.Contribution], number: int) -> State:
        """Move the weights as the strategy says."""
        trainable = self.cohort.plan.layout.trainable()
        step, memory = strategies.aggregate(
            self.settings, parts, trainable, state.optimizer, number
        )
        return replace(
            state, weights=Tensor.of(state.weights.array() + step * self.moves), optimizer=memory
        )


def _moving(layout: Layout) -> Mask:
    """Those that training changes. A frozen layer's statistics are not among them."""

    def layer(tensor: TensorSpec) -> str:
        return tensor.name.partition("/")[2].rpartition("/")[0]  # Names are INDEX/LAYER/WEIGHT.

    frozen = {layer(t) for t in layout.tensors if not t.trainable and "moving_" not in t.name}
    return layout.where(lambda tensor: tensor.trainable or layer(tensor) not in frozen)
