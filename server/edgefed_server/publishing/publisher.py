"""A training session's publishing: export, ask the gate, and add to the registry."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.schema import Schema
from edgefed_common.tasks import Tally, task_of
from edgefed_common.wording import listed
from edgefed_server import keys
from edgefed_server.bundling import build_bundles
from edgefed_server.events import Event, Notice
from edgefed_server.publishing import alarm_gate, gate, quantity_gate
from edgefed_server.publishing.evidence import Scores
from edgefed_server.records import ExportedModel
from edgefed_server.registry.catalog import check_name, other_features
from edgefed_server.registry.descriptions import announcement
from edgefed_server.registry.registry import Registry
from edgefed_server.registry.versions import HeldBack, Version, now
from edgefed_server.run_folder import TFLITE
from edgefed_server.scores import pool, standing_apart, without
from edgefed_server.training import Candidate

log = logging.getLogger(__name__)

_Verdict = tuple[str | None, dict[str, Any]]
"""The gate's objection, and what to store with the model for its successor if there is none."""


class GatedPublisher:
    """Publishes the result and, on a thread of its own, every `every`th round's model.

    If exports are slower than the rounds, only the newest of those that are due is exported.
    """

    def __init__(
        self,
        registry: Registry,
        name: str,
        *,
        every: int = 0,
        new_schema: bool = False,
        max_weight_ratio: float = 10.0,
        tell: Callable[[Event], None] = lambda event: None,
        run: Path | None = None,
    ) -> None:
        check_name(name)
        if every < 0:
            raise InputError(f"--publish-every cannot be {every}: give a number of rounds")
        self.outcome: Version | HeldBack | None = None
        """What became of the training session's result."""
        self._registry = registry
        self._name = name
        self._every = every
        self._new_schema = new_schema
        self._max_weight_ratio = max_weight_ratio
        self._tell = tell
        self._run = str(run.absolute()) if run else None
        self._lock = threading.Lock()
        self._due: Candidate | None = None
        self._worker: threading.Thread | None = None

    def check(self, schema: Schema) -> None:
        if not self._new_schema:
            self._registry.check_features(self._name, schema)

    def offer(self, candidate: Candidate) -> bool:
        if candidate.final:
            self.close()
            self.outcome = self._consider(candidate)
        elif self._every and candidate.round and candidate.round % self._every == 0:
            with self._lock:
                self._due = candidate
                if self._worker is None:
                    self._worker = threading.Thread(target=self._work, name="publish", daemon=True)
                    self._worker.start()
        return isinstance(self.outcome, Version)

    def close(self) -> None:
        """Wait for the export in progress, and drop one that has not begun."""
        with self._lock:
            self._due, worker = None, self._worker
        if worker:
            worker.join()

    def _work(self) -> None:
        while candidate := self._take():
            try:
                self._consider(candidate)
            except Exception as error:  # The rounds go on, and the result gets its own chance.
                if not isinstance(error, EdgefedError | OSError):
                    log.exception("Publishing round %d failed", candidate.round)
                self._tell(Notice(f"Round {candidate.round} was not published: {error}"))

    def _take(self) -> Candidate | None:
        with self._lock:
            candidate, self._due = self._due, None
            if candidate is None:
                self._worker = None
            return candidate

    def _consider(self, candidate: Candidate) -> Version | HeldBack:
        index = self._registry.index(self._name)
        if index and index.pinned:
            return self._hold_back(
                candidate,
                f"version {index.live.version} was pinned; "
                f"`edgefed server rollback {self._name} --release` releases it",
            )
        exported = candidate.export()
        self.check(exported.schema)
        live = self._registry.live(self._name)
        reason = self._flaw(exported, live)
        memory: dict[str, Any] = {}
        # Models with other features have no rows in common to be compared on.
        if live and not reason and not other_features(live.schema, exported.schema):
            reason, memory = self._compare(candidate, exported, live)
        if reason:
            named = f" (see the warnings about {listed(exported.suspects)})" * bool(
                exported.suspects
            )
            return self._hold_back(candidate, reason + named)
        model = replace(exported, run=self._run, interim=not candidate.final, **memory)
        version = self._registry.publish_over(self._name, model, live)
        if version is None:
            return self._hold_back(
                candidate, "the live model was changed while it was being scored"
            )
        self._tell(Notice(announcement(version)))
        return version

    def _flaw(self, model: ExportedModel, live: Version | None) -> str | None:
        """What is wrong with a model, however it compares."""
        if model.objections:
            return model.objections[0]
        if live and live.bundles:
            new = build_bundles(self._name, 1, model.schema, model.files["int8"], keys.new_key())
            if lost := sorted(new.lacking.keys() & live.bundles):
                return (
                    f"the live model has a bundle of format {lost[0]} for ESP32s, and this one "
                    f"has none: {new.lacking[lost[0]]}"
                )
        return None

    def _compare(self, candidate: Candidate, model: ExportedModel, live: Version) -> _Verdict:
        live_file, result = self._registry.read(live, TFLITE["int8"]), model.results["int8"]
        new_task, live_task, ratio = (
            task_of(model.schema),
            task_of(live.schema),
            self._max_weight_ratio,
        )
        new = model.by_device.get("int8") or candidate.score(model.files["int8"], model.schema)
        old = candidate.score(live_file, live.schema)
        both = [name for name in new if name in old and new[name].rows]
        new, old = ({name: side[name] for name in both} for side in (new, old))
        test = candidate.test(live_file, live.schema) if result.test else None
        # With public data the rows are the server's own, and their labels are not in doubt.
        on_public_data = result.clients is None and result.test is not None
        stored = live.results["int8"]
        then = None if on_public_data else stored.clients or stored.test

        def scores(new: dict[str, Tally], old: dict[str, Tally]) -> Scores:
            return Scores(
                new=pool(new, new_task, ratio),
                live=pool(old, live_task, ratio),
                live_then=then,
                new_test=result.test if test else None,
                live_test=pool({"": test}, live_task, ratio) if test else None,
                devices=len(both),
            )

        whole = scores(new, old)
        verdict = _verdict(whole, whole, model.schema, live)
        before = {name: live_task.headline(old[name]) for name in both if old[name].rows}
        gains = {name: new_task.headline(new[name]) - before[name] for name in before}
        if apart := standing_apart(gains, gate.GROSS) or standing_apart(before, gate.GROSS):
            part = scores(without(apart, new, new_task), without(apart, old, live_task))
            objected, verdict = bool(verdict[0]), _verdict(whole, part, model.schema, live)
            if objected != bool(verdict[0]):
                text = (
                    f"the scores of {apart} alone would decide the gate, so it judged without them"
                )
                self._tell(Notice(text, "warning"))
        return verdict

    def _hold_back(self, candidate: Candidate, reason: str) -> HeldBack:
        held_back = HeldBack(reason, candidate.round, now(), interim=not candidate.final)
        self._registry.hold_back(self._name, held_back)
        text = f"The model of round {candidate.round} was held back from {self._name}: {reason}."
        if candidate.final:
            command = f"edgefed server publish {self._run or 'RUN'} --name {self._name}"
            text += f" `{command}` publishes it all the same."
        self._tell(Notice(text, "warning"))
        return held_back


def _verdict(whole: Scores, judged: Scores, schema: Schema, live: Version) -> _Verdict:
    if schema.detector:
        return alarm_gate.objection(whole, judged), {}
    if schema.target:
        earlier = quantity_gate.next_earlier_mae(judged, live.earlier_mae)
        return quantity_gate.objection(whole, judged, live.earlier_mae), {"earlier_mae": earlier}
    all_, part = (
        gate.Evidence.of(scores, schema.classes, live.schema.classes, live.baseline)
        for scores in (whole, judged)
    )
    return gate.objection(all_, part), {"baseline": dict(gate.next_baseline(part))}
