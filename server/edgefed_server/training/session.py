"""A training session from the survey to the report: the round loop."""

import shutil
import time
from functools import partial

import numpy as np
from msgspec.structs import replace

from edgefed_common.arrays import Tensor
from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan
from edgefed_common.settings import Settings
from edgefed_server import strategies
from edgefed_server.compression import Compression
from edgefed_server.events import Finished, RoundDone, Started
from edgefed_server.records import Summary
from edgefed_server.report import write_report
from edgefed_server.run_folder import SUMMARY, RunFolder
from edgefed_server.scores import capped
from edgefed_server.training import checkpoint, endings, sampling
from edgefed_server.training.asking import NO_ANSWER, Answers
from edgefed_server.training.checkpoint import Setup, State
from edgefed_server.training.collecting import Collected, Collector
from edgefed_server.training.devices import Devices
from edgefed_server.training.endings import Halt
from edgefed_server.training.exporting import Exporter
from edgefed_server.training.host import Candidate, Host
from edgefed_server.training.preparing import admit_only_fitting, prepare
from edgefed_server.training.private_rounds import PrivateRounds
from edgefed_server.training.recording import RoundOutcome, record_round
from edgefed_server.training.roll import Roll
from edgefed_server.training.screening import Update
from edgefed_server.training.server_rows import ServerRows
from edgefed_server.training.summarising import summarise


def start_session(
    host: Host, settings: Settings, options: DataOptions, folder: RunFolder
) -> Summary:
    """Train, and fill the folder. Raises EdgefedError if training cannot begin or be saved."""
    started = time.monotonic()
    setup, roll = prepare(host, settings, options)
    session = _Session(host, setup, roll, folder, started)
    state = session.first_state()
    folder.start()
    checkpoint.save(folder.checkpoint, setup)
    checkpoint.save(folder.checkpoint, replace(state, table_lengths=folder.table_lengths()))
    return session.run(state)


def resume_session(host: Host, folder: RunFolder) -> Summary:
    """Go on from the last checkpoint. A run that has finished is only reported again."""
    if not checkpoint.exists(folder.checkpoint):
        if not (folder.path / SUMMARY).is_file():
            raise InputError(f"{folder.path} holds no checkpoint; start a new training session")
        host.tell(Finished(folder.summary(), str(folder.path)))
        return folder.summary()
    setup = checkpoint.load(folder.checkpoint, Setup)
    state = checkpoint.load(folder.checkpoint, State)
    roll = Roll(host, setup.settings, setup.session)
    admit_only_fitting(roll, setup.schema, Plan.from_bytes(setup.compiled.plan))
    earlier_s = sum(record.round_seconds for record in state.history)
    session = _Session(host, setup, roll, folder, time.monotonic() - earlier_s)
    roll.leave_out(state.left_out)
    roll.wait_for_return(state.online)
    folder.cut_back(state.table_lengths)
    return session.run(state)


class _Session:
    def __init__(
        self, host: Host, setup: Setup, roll: Roll, folder: RunFolder, started: float
    ) -> None:
        self.host, self.setup, self.roll, self.folder = host, setup, roll, folder
        self.settings, self.started = setup.settings, started
        if host.publisher:
            host.publisher.check(setup.schema)
        plan = Plan.from_bytes(setup.compiled.plan)
        self.layout = plan.layout
        self.compression = Compression(self.settings, plan.layout)
        self.devices = Devices(host, setup, roll, self.compression)
        self.rows = ServerRows.open(host, setup, plan)
        self.exporter = Exporter(host, setup, roll, self.devices, self.rows)
        self.privacy = None
        if setup.guarantee:
            simulated = host.simulation is not None
            self.privacy = PrivateRounds(
                self.settings, setup.guarantee, plan.layout, host.ledger, setup.session, simulated
            )
        self.collector = Collector(host, self.settings, roll, self.devices, self.privacy)

    def first_state(self) -> State:
        start = np.frombuffer(self.setup.compiled.weights, np.float32)
        weights, model = self.compression.project(start, start, 0)
        online = tuple(self.roll.online())
        return State(weights=Tensor.of(weights), model=Tensor.of(model), online=online)

    def run(self, state: State) -> Summary:
        settings, history = self.settings, list(state.history)
        self.host.tell(
            Started(self.setup.data, settings.model, self.layout.size, settings.rounds, history)
        )
        try:
            while state.ending is None:
                state = self._round(state)
        except Halt as halt:
            state = replace(state, ending=halt.ending)
        return self._finish(state)

    def _round(self, state: State) -> State:
        number, started = state.round + 1, time.perf_counter()
        updates = Answers[Update]()
        if number > 0:
            collected = self.collector.collect(state.model.array(), number)
            updates = collected.updates
            if collected.has_quorum:
                state = self._aggregate(state, collected, number)
            state = self._compress(state, number)
        outcome = self._evaluate(state.model.array(), updates, number, started)
        endings.halt_if_diverged(outcome, state, self.settings, len(self.setup.schema.classes))
        state = endings.judge(state, outcome, self.compression)
        state = self._record(state, outcome)
        self._offer(state)
        return state

    def _aggregate(self, state: State, collected: Collected, number: int) -> State:
        settings, updates, clip_norm = self.settings, collected.updates, state.clip_norm
        if self.privacy:
            changes = [update.change for update in updates.good.values()]
            mean, clip_norm = self.privacy.release(collected.sampled, changes, clip_norm, number)
            contributions = [strategies.Contribution(mean, 1.0)]
        else:
            uniform = settings.weighting == "uniform"
            rows = {name: 1 if uniform else update.rows for name, update in updates.good.items()}
            shares = capped(rows, settings.max_weight_ratio)
            claimed = {name: update.loss_before or 0.0 for name, update in updates.good.items()}
            losses = capped(claimed, settings.max_weight_ratio)  # q-FedAvg weighs by these.
            contributions = [
                strategies.Contribution(update.change, shares[name], losses[name])
                for name, update in updates.good.items()
            ]
        step, memory = strategies.aggregate(
            settings, contributions, self.layout.trainable(), state.optimizer, number
        )
        weights = state.weights.array() + step
        if self.privacy:
            weights = self.privacy.with_sound_variances(weights)
        return replace(state, weights=Tensor.of(weights), optimizer=memory, clip_norm=clip_norm)

    def _compress(self, state: State, number: int) -> State:
        weights, model = self.compression.project(
            state.weights.array(), state.model.array(), number
        )
        return replace(state, weights=Tensor.of(weights), model=Tensor.of(model))

    def _evaluate(
        self, model: Floats, updates: Answers[Update], number: int, started: float
    ) -> RoundOutcome:
        panel = sampling.panel(
            self.settings, self.roll.online() if self.rows.public is None else []
        )
        # A device that hung is not waited for a second time in the same round.
        asked = [name for name in panel if updates.failed.get(name) != NO_ANSWER]
        scores = self.devices.evaluate(asked, model, number)
        endings.halt_if_stopped(self.host)
        server = self.rows.score_weights(model)
        return RoundOutcome(number, updates, scores, server, time.perf_counter() - started)

    def _record(self, state: State, outcome: RoundOutcome) -> State:
        record, clients = record_round(outcome, self.settings)
        try:
            self.folder.append(record, clients)
            state = replace(
                state,
                round=outcome.number,
                history=(*state.history, record),
                online=tuple(self.roll.online()),
                left_out=dict(self.roll.left_out),
                energy_estimated=state.energy_estimated or outcome.energy_estimated,
                table_lengths=self.folder.table_lengths(),
            )
            checkpoint.save(self.folder.checkpoint, state)
        except OSError as error:
            raise EdgefedError(
                f"cannot save round {outcome.number} in {self.folder.path}: {error.strerror}. "
                "The rounds before it are safe: put that right, then resume"
            ) from None
        window = next((w for w in state.windows[-1:] if w.round == outcome.number), None)
        self.host.tell(RoundDone(record, clients, window, self._epsilon()))
        return state

    def _offer(self, state: State) -> None:
        if self.host.publisher and state.round > 0 and self.compression.complete(state.round):
            model, epsilon = state.model.array(), self._epsilon()
            export = partial(self.exporter.export, model, state.round, epsilon, hand_over=False)
            self.host.publisher.offer(Candidate(state.round, False, export, self.exporter.score))

    def _finish(self, state: State) -> Summary:
        number, model = endings.result(state, self.compression)
        publisher = self.host.publisher
        # A model that the gate may yet hold back must not replace the one on the devices.
        exported = self.exporter.export(model, number, self._epsilon(), hand_over=not publisher)
        privacy = self.privacy.result() if self.privacy else None
        seconds = time.monotonic() - self.started
        summary = summarise(self.setup, state, self.roll, exported, privacy, seconds)
        self.folder.write_model(self.setup.schema, exported.keras, exported.files)
        self.folder.write_summary(summary)
        write_report(self.folder)
        if summary.status != "aborted":
            result = Candidate(number, True, lambda: exported, self.exporter.score)
            published = publisher is not None and publisher.offer(result)
            shutil.rmtree(self.folder.checkpoint)
            if published:
                self.exporter.hand_over(exported)
        self.host.tell(Finished(summary, str(self.folder.path)))
        return summary

    def _epsilon(self) -> float | None:
        return self.privacy.epsilon() if self.privacy else None
