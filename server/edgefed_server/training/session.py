"""A training session from the survey to the report: the round loop."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.moving_statistics import with_statistics
from edgefed_common.settings import Settings
from edgefed_common.tensors import Tensor
from edgefed_server.events import Finished, Notice, RoundDone, Started
from edgefed_server.records import ExportedModel, Summary
from edgefed_server.report import write_report
from edgefed_server.run_folder import SUMMARY, RunFolder
from edgefed_server.training import result, stopping, suspects
from edgefed_server.training.aggregation import aggregator_for
from edgefed_server.training.checkpoint import Checkpoint
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.evaluation import Evaluator, tallies
from edgefed_server.training.host import Candidate, Host
from edgefed_server.training.outcome import RoundOutcome, record_round
from edgefed_server.training.screening import Update
from edgefed_server.training.setup import prepare
from edgefed_server.training.state import Halt, State
from edgefed_server.training.summed import cohort_type
from edgefed_server.training.transport import Answers

log = logging.getLogger(__name__)


def start_session(
    host: Host, settings: Settings, options: DataOptions, folder: RunFolder
) -> Summary:
    """Train, and fill the folder. Raises EdgefedError if training cannot begin or be saved."""
    started = time.monotonic()
    cohort = prepare(host, settings, options)
    checkpoint = Checkpoint(folder)
    session = _Session(cohort, folder, checkpoint, started)
    start = np.frombuffer(cohort.setup.compiled.weights, np.float32)
    weights, model = map(Tensor.of, cohort.compression.project(start, start, 0))
    folder.start(cohort.task.measure)
    lengths, online = folder.table_lengths(), tuple(cohort.online())
    state = State(
        weights=weights,
        model=model,
        online=online,
        table_lengths=lengths,
        notices=dict(cohort.notices),
    )
    checkpoint.start(cohort.setup, state)
    return session.run(state)


def resume_session(host: Host, folder: RunFolder) -> Summary:
    """Go on from the last checkpoint. A run that has finished is only reported again."""
    checkpoint = Checkpoint(folder)
    if not checkpoint.exists():
        if not (folder.path / SUMMARY).is_file():
            raise InputError(f"{folder.path} holds no checkpoint; start a new training session")
        host.tell(Finished(folder.summary(), str(folder.path)))
        return folder.summary()
    setup, state = checkpoint.setup(), checkpoint.state()
    cohort = cohort_type(setup.settings)(host, setup)
    earlier_s = sum(record.round_seconds for record in state.history)
    session = _Session(cohort, folder, checkpoint, time.monotonic() - earlier_s)
    session.aggregator.resume(state)
    cohort.notices |= state.notices
    cohort.dismissed |= state.dismissed
    cohort.leave_out(state.left_out)
    cohort.wait_for_return(state.online)
    if not folder.cut_back(state.history, state.table_lengths, cohort.task.measure):
        cohort.note("clients.csv was damaged, and lacks some of its rows", "warning")
    checkpoint.save(state := replace(state, table_lengths=folder.table_lengths()))
    return session.run(state)


class _Session:
    def __init__(
        self, cohort: Cohort, folder: RunFolder, checkpoint: Checkpoint, started: float
    ) -> None:
        self.cohort, self.host, self.folder, self.started = cohort, cohort.host, folder, started
        if self.host.publisher:
            self.host.publisher.check(cohort.setup.schema)
        self.checkpoint = checkpoint
        self.aggregator = aggregator_for(cohort.settings)(cohort)
        self.evaluator = Evaluator(cohort)

    def run(self, state: State) -> Summary:
        data, settings = self.cohort.setup.data, self.cohort.settings
        size, history = self.cohort.plan.layout.size, list(state.history)
        self.host.tell(Started(data, settings.model, size, settings.rounds, history))
        try:
            while state.ending is None:
                state = self._round(state)
        except Halt as halt:
            state = replace(state, ending=halt.ending)
        return self._finish(state)

    def _round(self, state: State) -> State:
        number, started = state.round + 1, time.perf_counter()
        updates = Answers[Update]()
        if number > 0:  # Round 0 only scores the starting model.
            state, updates = self._combine(state, number)
            state = self._settle(state, updates, number)
        scores, test = self.evaluator.of_round(state.model.array(), number, updates.silent())
        self.cohort.halt_if_stopped()
        outcome = RoundOutcome(self.cohort, number, updates, scores, test, started)
        state = stopping.judge(state, outcome, self.aggregator.steered_by_scores)
        if self.aggregator.steered_by_scores:
            state = suspects.check_labels(self.cohort, state, tallies(scores))
        state = self._record(state, outcome)
        self._offer(state)
        return state

    def _combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        """Clocks decide how far devices get in a time budget, so that is saved for a replay."""
        self.cohort.steps = dict(state.steps)
        moved, updates = self.aggregator.combine(state, number)
        if self.cohort.steps != state.steps:
            with self._saving(number):
                self.checkpoint.save(replace(state, steps=self.cohort.steps))
        return replace(moved, steps={}), updates

    def _settle(self, state: State, updates: Answers[Update], number: int) -> State:
        """Compress the new weights, and give them batch normalisation's statistics."""
        project, plan = self.cohort.compression.project, self.cohort.plan
        weights, model = project(state.weights.array(), state.model.array(), number)
        statistics = self.evaluator.measured(model, number, updates.silent(), updates)
        if statistics is not None:
            weights, model = (with_statistics(w, plan, statistics) for w in (weights, model))
        return replace(state, weights=Tensor.of(weights), model=Tensor.of(model))

    def _record(self, state: State, outcome: RoundOutcome) -> State:
        record, clients = record_round(outcome)
        with self._saving(outcome.number):
            self.folder.append(record, clients, self.cohort.task.measure)
            state = replace(
                state,
                round=outcome.number,
                history=(*state.history, record),
                online=tuple(self.cohort.online()),
                left_out=dict(self.cohort.left_out),
                dismissed=dict(self.cohort.dismissed),
                notices=dict(self.cohort.notices),
                energy_estimated=state.energy_estimated or outcome.energy_estimated,
                table_lengths=self.folder.table_lengths(),
            )
            self.checkpoint.save(state)
        window = next((w for w in state.windows[-1:] if w.round == outcome.number), None)
        privacy = self.aggregator.privacy()
        self.host.tell(
            RoundDone(record, clients, window, privacy.session_epsilon if privacy else None)
        )
        return state

    @contextmanager
    def _saving(self, number: int) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EdgefedError(
                f"cannot save round {number} in {self.folder.path}: {error.strerror}. "
                "The rounds before it are safe: put that right, then resume"
            ) from None

    def _offer(self, state: State) -> None:
        number, evaluator = state.round, self.evaluator
        if self.host.publisher and number > 0 and self.cohort.compression.complete(number):
            model, privacy = state.model.array(), self.aggregator.privacy()
            export = partial(result.export, evaluator, state, model, number, privacy)
            self.host.publisher.offer(self._candidate(number, False, lambda: export()[0]))

    def _candidate(
        self, number: int, final: bool, export: Callable[[], ExportedModel]
    ) -> Candidate:
        evaluator = self.evaluator
        return Candidate(number, final, export, evaluator.on_held_out_rows, evaluator.on_test_rows)

    def _finish(self, state: State) -> Summary:
        cohort, aggregator, publisher = self.cohort, self.aggregator, self.host.publisher
        number, weights = stopping.chosen_model(state, cohort.compression)
        model, notices = result.export(self.evaluator, state, weights, number, aggregator.privacy())
        seconds = time.monotonic() - self.started
        summary = result.summarise(aggregator, state, model, notices, seconds)
        self.folder.write_model(model.schema, model.keras, model.files)
        self.folder.write_summary(summary)
        try:
            write_report(self.folder)
        except Exception as error:  # The model is whole, and does not depend on its report.
            log.debug("The report failed", exc_info=True)
            self.host.tell(Notice(f"the report could not be written: {error!r}", "warning"))
        # A model that the gate holds back must not replace the one on the devices.
        hand_over = publisher is None
        if summary.status != "aborted":
            candidate = self._candidate(number, True, lambda: model)
            hand_over = publisher is None or publisher.offer(candidate)
            self.checkpoint.remove()
        if hand_over:
            present = [n for n in model.by_device["int8"] if n in cohort.members] or cohort.online()
            cohort.score(present, model.files["float32"], model.schema, keep=True)
        self.host.tell(Finished(summary, str(self.folder.path)))
        return summary
