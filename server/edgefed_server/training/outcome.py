"""A round's measures, as in Pal et al. 2023, section II-D."""

import time
from dataclasses import dataclass
from statistics import fmean

from edgefed_common.tasks import Figure, Tally
from edgefed_common.tasks.measures import fields_of
from edgefed_server import measured
from edgefed_server.records import ClientRecord, RoundRecord
from edgefed_server.scores import total, weighed
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.screening import Scored, Update
from edgefed_server.training.state import Verdict, Verdicts
from edgefed_server.training.transport import Answers


@dataclass(frozen=True)
class RoundOutcome:
    cohort: Cohort
    number: int
    updates: Answers[Update]
    scores: Answers[Scored]
    test: Tally | None
    started: float

    def verdict(self, tally: Tally | None) -> Verdict | None:
        if not (tally and tally.rows):
            return None
        rows, score = tally.rows, self.cohort.task.headline(tally)
        return Verdict(rows, tally.loss / rows, score, tally.bounded_loss / rows)

    def leading(self, tally: Tally | None) -> Figure | None:
        return self.cohort.task.leading(tally) if tally and tally.rows else None

    def tallies(self) -> dict[str, Tally]:
        return {name: scored.tally for name, scored in self.scores.figures().items()}

    def client_verdicts(self) -> Verdicts:
        counted = weighed(self.tallies(), self.cohort.settings.max_weight_ratio)
        return {name: found for name in counted if (found := self.verdict(counted[name]))}

    def deciding_verdicts(self) -> Verdicts:
        """What picks the best round and stops training. Rows that were set aside never do."""
        test = self.verdict(self.test)
        return {"": test} if test and self.cohort.settings.test_data else self.client_verdicts()

    @property
    def energy_estimated(self) -> bool:
        return any(update.usage.energy_estimated for update in self.updates.good.values())


def record_round(outcome: RoundOutcome) -> tuple[RoundRecord, list[ClientRecord]]:
    updates, scores = outcome.updates, outcome.scores
    names = sorted({*updates.good, *updates.failed, *scores.good, *scores.failed})
    clients = [_record_client(outcome, name) for name in names]
    # A device that only evaluated would pull down the mean cost of a round.
    counted = updates if outcome.number else scores
    working = [client for client in clients if client.client in counted.good]
    verdicts, test = outcome.client_verdicts().values(), outcome.verdict(outcome.test)
    weights = [verdict.weight for verdict in verdicts]
    ratio = outcome.cohort.settings.max_weight_ratio
    record = RoundRecord(
        round=outcome.number,
        clients_ok=len(counted.good),
        clients_failed=len(counted.failed),
        client_loss=fmean([v.loss for v in verdicts], weights) if verdicts else None,
        **fields_of(outcome.leading(total(outcome.tallies(), ratio)), "client_"),
        server_loss=test.loss if test else None,
        **fields_of(outcome.leading(outcome.test), "server_"),
        cpu_seconds=measured.mean(client.cpu_seconds for client in working),
        ram_mb=measured.mean(client.ram_mb for client in working),
        energy_joules=measured.total(client.energy_joules for client in clients),
        bytes_up=sum(client.bytes_up for client in clients),
        bytes_down=sum(client.bytes_down for client in clients),
        round_seconds=time.perf_counter() - outcome.started,
    )
    return record, clients


def _record_client(outcome: RoundOutcome, name: str) -> ClientRecord:
    update, score = outcome.updates.good.get(name), outcome.scores.good.get(name)
    reason = outcome.updates.failed.get(name) or outcome.scores.failed.get(name)
    usages = [reply.usage for reply in (update, score) if reply]
    settings = outcome.cohort.settings
    shown = None if settings.public_data or settings.secure_aggregation else update
    samples = shown.rows * settings.epochs * shown.work_share if shown else None
    tally = score.tally if score and not settings.secure_aggregation else None
    verdict = outcome.verdict(tally)
    return ClientRecord(
        round=outcome.number,
        client=name,
        status="trained" if update else "failed" if reason else "evaluated",
        reason=reason,
        rows=shown.rows if shown else None,
        train_loss=shown.loss if shown else None,
        held_out_rows=round(tally.rows) if tally else None,
        loss=verdict.loss if verdict else None,
        **fields_of(outcome.leading(tally)),
        cpu_seconds=measured.total(usage.cpu_seconds for usage in usages),
        ram_mb=measured.most(usage.ram_mb for usage in usages),
        energy_joules=measured.total(usage.energy_joules for usage in usages),
        temperature_c=measured.most(usage.temperature_c for usage in usages),
        samples_per_second=_ratio(samples, update.usage.seconds if update else None),
        samples_per_second_per_watt=_ratio(samples, update.usage.energy_joules if update else None),
        bytes_up=outcome.updates.bytes_up[name] + outcome.scores.bytes_up[name],
        bytes_down=outcome.updates.bytes_down[name] + outcome.scores.bytes_down[name],
        answer_seconds=outcome.updates.seconds[name] + outcome.scores.seconds[name] or None,
        work_share=shown.work_share if shown and settings.time_budget_s else None,
    )


def _ratio(samples: float | None, cost: float | None) -> float | None:
    return samples / cost if samples and cost else None
