"""What a training session asks of its devices. Every reply is screened before it is returned."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from edgefed_common import messages
from edgefed_common.engine import Instructions
from edgefed_common.layout import Floats
from edgefed_common.packing import pack_weights, training_mask
from edgefed_common.schema import Schema
from edgefed_common.toolchain import Ranges
from edgefed_server.compression import Compression
from edgefed_server.training import sampling, screening
from edgefed_server.training.asking import Answers, ask
from edgefed_server.training.checkpoint import Setup
from edgefed_server.training.host import Host
from edgefed_server.training.preparing import trainable_rows
from edgefed_server.training.roll import Roll

Reply = TypeVar("Reply")

_HURRIED_TIMEOUT_S = 15.0
"""After a stop, the export does not wait a whole round for a device that hangs."""


class Devices:
    def __init__(self, host: Host, setup: Setup, roll: Roll, compression: Compression) -> None:
        self._host, self._setup, self._roll, self._compression = host, setup, roll, compression
        attachments = {
            "schema": msgspec.msgpack.encode(setup.schema),
            "plan": setup.compiled.plan,
            "keras": setup.compiled.keras,
        }
        self._digests = {role: messages.digest(blob) for role, blob in attachments.items()}
        self._attachments = list(attachments.values())
        self._header: dict[str, Any] = {
            "version": messages.VERSION,
            "session": setup.session,
            "dataset": setup.settings.dataset,
        }

    def train(
        self, names: Sequence[str], model: Floats, round_number: int
    ) -> Answers[screening.Update]:
        """`model` is that of the round before."""
        settings, schema, compression = self._setup.settings, self._setup.schema, self._compression
        request = messages.TrainRequest(
            **self._about_model(model, round_number - 1),
            instructions=Instructions(
                epochs=settings.epochs,
                learning_rate=settings.learning_rate_in(round_number),
                seed=sampling.seed_for(settings, "train", round_number),
                weight_decay=settings.weight_decay,
                proximal_mu=settings.proximal_mu if settings.strategy == "fedprox" else 0.0,
                class_weights=self._setup.class_weights,
            ),
            encoding=compression.update_encoding(round_number - 1),
            masked=compression.pruned(round_number - 1),
            wants_loss_before=settings.strategy == "qfedavg",
        )
        mask = training_mask(model, compression.layout) if request.masked else None

        def screen(name: str, reply: messages.TrainReply) -> screening.Update:
            rows = trainable_rows(self._roll.members[name].survey, schema)
            return screening.screen_update(reply, request, rows, mask, len(model))

        return self._ask(names, request, messages.TrainReply, self._attachments).screened(screen)

    def evaluate(
        self, names: Sequence[str], model: Floats, round_number: int
    ) -> Answers[messages.ScoreReply]:
        request = messages.EvaluateRequest(**self._about_model(model, round_number))
        answers = self._ask(names, request, messages.ScoreReply, self._attachments)
        return self._screen_scores(answers, self._setup.schema)

    def calibrate(self, names: Sequence[str], float32: bytes, like: Ranges) -> Answers[Ranges]:
        request = messages.CalibrateRequest(
            **self._header, schema=self._digests["schema"], model=float32
        )
        answers = self._ask(names, request, messages.CalibrateReply, self._attachments)
        return answers.screened(lambda _, reply: screening.screen_ranges(reply, like))

    def score(
        self, names: Sequence[str], tflite: bytes, schema: Schema, keep: bool = False
    ) -> Answers[messages.ScoreReply]:
        encoded = msgspec.msgpack.encode(schema)
        request = messages.ScoreRequest(
            **self._header, schema=messages.digest(encoded), model=tflite, keep=keep
        )
        answers = self._ask(names, request, messages.ScoreReply, [encoded])
        return self._screen_scores(answers, schema)

    def _about_model(self, model: Floats, round_number: int) -> dict[str, Any]:
        weights = pack_weights(
            model,
            self._compression.layout,
            pruned=self._compression.pruned(round_number),
            clustered=self._compression.clustered(round_number),
        )
        return {**self._header, **self._digests, "weights": weights}

    def _ask(
        self,
        names: Sequence[str],
        request: messages.Request,
        reply_type: type[Reply],
        attachments: Sequence[bytes],
    ) -> Answers[Reply]:
        timeout_s: float | None = self._setup.settings.round_timeout_s
        if self._host.simulation:
            timeout_s = None  # Its clients queue for the cores, and never hang.
        elif self._host.stop.is_set():
            timeout_s = min(self._setup.settings.round_timeout_s, _HURRIED_TIMEOUT_S)
        nodes = self._roll.nodes(names)
        return ask(self._host.grid, nodes, request, reply_type, attachments, timeout_s)

    def _screen_scores(
        self, answers: Answers[messages.ScoreReply], schema: Schema
    ) -> Answers[messages.ScoreReply]:
        members, classes = self._roll.members, len(schema.classes)
        return answers.screened(
            lambda name, reply: screening.screen_score(reply, members[name].survey, classes)
        )
