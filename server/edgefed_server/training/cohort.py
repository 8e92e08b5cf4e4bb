"""The devices of a training session that has its model, and what it asks of them.

Every reply is screened before it is returned.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from edgefed_common import messages, moving_statistics
from edgefed_common.engine import Instructions
from edgefed_common.layout import Floats
from edgefed_common.packing import pack_weights, training_mask
from edgefed_common.plan import Plan
from edgefed_common.schema import Schema
from edgefed_common.tasks import task_of
from edgefed_common.toolchain import Ranges
from edgefed_server.compression import Compression
from edgefed_server.schema import needs_of, too_old, unshared_categories, unshared_markers
from edgefed_server.training import sampling, screening
from edgefed_server.training.host import Host
from edgefed_server.training.roster import Member, Roster, unfit
from edgefed_server.training.screening import Scored, Update
from edgefed_server.training.state import Setup
from edgefed_server.training.transport import Answers, ask

Reply = TypeVar("Reply")
Screened = TypeVar("Screened")

_HURRIED_TIMEOUT_S = 15.0
"""After a stop, the export does not wait a whole round for a device that hangs."""


class Cohort(Roster):
    def __init__(self, host: Host, setup: Setup, surveyed: Roster | None = None) -> None:
        super().__init__(host, setup.settings, setup.session, surveyed)
        self.setup = setup
        self.dismissed: dict[str, str] = {}
        self.steps: dict[str, int] = {}
        """Under a time budget, those that each device has taken in the round under way."""
        self.task = task_of(setup.schema)
        self.plan = Plan.from_bytes(setup.compiled.plan)
        self.compression = Compression(setup.settings, self.plan.layout)
        attachments = {
            "schema": msgspec.msgpack.encode(setup.schema),
            "plan": setup.compiled.plan,
            "keras": setup.compiled.keras,
        }
        self._digests: dict[str, Any] = {
            role: messages.digest(blob) for role, blob in attachments.items()
        }
        self._attachments = list(attachments.values())

    def why_not(self, name: str, member: Member) -> str | None:
        setup = self.setup
        why = self.dismissed.get(name) or unfit(member, setup.schema, self.plan, setup.needs)
        if not why:
            self.warn_of(name, member, had_a_say=False)
        return why

    def warn_of(self, name: str, member: Member, had_a_say: bool) -> None:
        """What keeps a device that takes part from getting all out of the model."""
        schema = self.setup.schema
        if member.lacking(self.setup.needs):
            self.note(
                f'{name} has an agent too old for markers for "no reading"; it trains, since its '
                "rows have none, but is not given the model for `predict`; upgrade it",
                "warning",
            )
        if self.settings.time_budget_s and member.lacking(["budget"]):
            self.note(
                f"{name} has an agent too old for --time-budget, so it takes all its steps and "
                "the others wait for it; upgrade it",
                "warning",
            )
        for unshared in () if had_a_say else (unshared_markers, unshared_categories):
            if text := unshared(member.survey, schema):
                public = self.settings.public_data
                source = (
                    "--public-data and the server's --missing" if public else "the first surveys"
                )
                self.note(f"{name} {text}; only {source} had a say in that", "warning")

    def dismiss(self, name: str, reason: str) -> None:
        """Leave a device out for the rest of the training session."""
        self.dismissed[name] = reason
        self.note(f"{name} was left out: {reason}", "warning")
        self.leave_out({name: reason})

    def train_request(
        self, model: Floats, number: int, mu: float, loss_before: bool
    ) -> messages.TrainRequest:
        """`model` is that of the round before, and `mu` the pull back to it."""
        settings, compression = self.settings, self.compression
        return messages.TrainRequest(
            **self._about_model(model, number - 1),
            instructions=Instructions(
                epochs=settings.epochs,
                learning_rate=settings.learning_rate_in(number),
                seed=sampling.seed_for(settings, "train", number),
                weight_decay=settings.weight_decay,
                proximal_mu=mu,
                class_weights=self.setup.class_weights,
            ),
            encoding=compression.update_encoding(number - 1),
            masked=compression.pruned(number - 1),
            wants_loss_before=loss_before,
            budget_s=settings.time_budget_s,
        )

    def train(
        self, names: Sequence[str], request: messages.TrainRequest, model: Floats
    ) -> Answers[Update]:
        settings = self.settings
        again = {name: msgspec.structs.replace(request, steps=n) for name, n in self.steps.items()}
        mask = training_mask(model, self.plan.layout) if request.masked else None

        def screen(member: Member, reply: messages.TrainReply) -> Update:
            rows = member.trainable_rows(self.setup.schema)
            return screening.screen_update(
                reply, request, rows, mask, len(model), settings.batch_size
            )

        replies = self._ask(names, request, messages.TrainReply, instead=again)
        updates = self._screened(replies, screen)
        if settings.time_budget_s:
            self.steps |= {name: n for name in updates.good if (n := replies.good[name].steps)}
        return updates

    def evaluate(self, names: Sequence[str], model: Floats, number: int) -> Answers[Scored]:
        request = messages.EvaluateRequest(**self._about_model(model, number))
        return self._scores(names, request, self.setup.schema)

    def measure(self, names: Sequence[str], model: Floats, number: int) -> Answers[Floats]:
        request = messages.MeasureRequest(**self._about_model(model, number))
        return self._measure(names, request, len(moving_statistics.channels(self.plan)[0]))

    def _measure(
        self, names: Sequence[str], request: messages.Request, channels: int
    ) -> Answers[Floats]:
        answers = self._ask(names, request, messages.MeasureReply)
        return answers.screened(lambda _, reply: screening.screen_statistics(reply, channels))

    def calibrate(self, names: Sequence[str], float32: bytes, like: Ranges) -> Answers[Ranges]:
        request = messages.CalibrateRequest(
            **self.header, schema=self._digests["schema"], model=float32
        )
        return self._calibrate(names, request, like)

    def _calibrate(
        self, names: Sequence[str], request: messages.Request, like: Ranges
    ) -> Answers[Ranges]:
        answers = self._ask(names, request, messages.CalibrateReply)
        return answers.screened(lambda _, reply: screening.screen_ranges(reply, like))

    def score(
        self, names: Sequence[str], tflite: bytes, schema: Schema, keep: bool = False
    ) -> Answers[Scored]:
        """The schema may be another model's. An agent that could misread it is not asked."""
        names = [name for name in names if self._can_score(name, schema, keep)]
        digest = messages.digest(msgspec.msgpack.encode(schema))
        request = messages.ScoreRequest(**self.header, schema=digest, model=tflite, keep=keep)
        return self._scores(names, request, schema)

    def bench(
        self, model: Floats, phases: dict[str, bytes], seconds: float
    ) -> Answers[messages.BenchReply]:
        weights = pack_weights(model, self.plan.layout, pruned=False, clustered=False)
        request = messages.BenchRequest(
            **self.header, **self._digests, weights=weights, phases=phases, seconds=seconds
        )
        return self._ask(sorted(self.members), request, messages.BenchReply)

    def _can_score(self, name: str, schema: Schema, keep: bool) -> bool:
        if (member := self.members.get(name)) is None:
            return False
        lacking = member.lacking(needs_of(schema))
        if why := too_old(member.survey, lacking, schema):
            self.note(f"{name} did not score the live model: it {why}", "warning")
        return not why and not (keep and lacking)

    def _about_model(self, model: Floats, number: int) -> dict[str, Any]:
        pruned, clustered = self.compression.pruned(number), self.compression.clustered(number)
        weights = pack_weights(model, self.plan.layout, pruned=pruned, clustered=clustered)
        return {**self.header, **self._digests, "weights": weights}

    def _scores(
        self, names: Sequence[str], request: messages.Request, schema: Schema
    ) -> Answers[Scored]:
        answers = self._ask(names, request, messages.ScoreReply, msgspec.msgpack.encode(schema))
        task = task_of(schema)
        return self._screened(
            answers, lambda member, reply: screening.screen_score(reply, member.survey, task)
        )

    def _screened(
        self, answers: Answers[Reply], screen: Callable[[Member, Reply], Screened]
    ) -> Answers[Screened]:
        """A device whose rows have changed is surveyed again before the next request to train."""

        def against_survey(name: str, reply: Reply) -> Screened:
            if (member := self.members.get(name)) is None:
                raise ValueError("it has been left out")
            try:
                return screen(member, reply)
            except screening.OtherRowsError:
                self._stale.add(member.node_id)
                raise

        return answers.screened(against_survey)

    def _ask(
        self,
        names: Sequence[str],
        request: messages.Request,
        reply_type: type[Reply],
        *more: bytes,
        instead: Mapping[str, messages.Request] | None = None,
    ) -> Answers[Reply]:
        nodes = {name: member.node_id for name in names if (member := self.members.get(name))}
        attachments = dict.fromkeys([*self._attachments, *more])
        return ask(self.host, nodes, request, reply_type, attachments, self._timeout_s(), instead)

    def _timeout_s(self) -> float:
        timeout_s = self.settings.round_timeout_s
        return min(timeout_s, _HURRIED_TIMEOUT_S) if self.host.stop.is_set() else timeout_s
