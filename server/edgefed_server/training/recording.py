"""A round's measures, as in Pal et al. 2023, section II-D."""

from dataclasses import dataclass
from statistics import fmean

from edgefed_common.messages import ScoreReply
from edgefed_common.settings import Settings
from edgefed_server import measured
from edgefed_server.privacy.rules import protects_statistics
from edgefed_server.records import ClientRecord, RoundRecord, Score
from edgefed_server.scores import accuracy_of, capped, rows_of
from edgefed_server.training.asking import Answers
from edgefed_server.training.screening import Update
from edgefed_server.training.stopping import Verdict, Verdicts


@dataclass(frozen=True)
class RoundOutcome:
    number: int
    updates: Answers[Update]
    scores: Answers[ScoreReply]
    server: Score | None
    seconds: float

    def client_verdicts(self, settings: Settings) -> Verdicts:
        rows = {name: rows_of(reply) for name, reply in self.scores.good.items()}
        return {
            name: Verdict(weight, self.scores.good[name].loss, accuracy_of(self.scores.good[name]))
            for name, weight in capped(rows, settings.max_weight_ratio).items()
            if weight
        }

    def deciding_verdicts(self, settings: Settings) -> Verdicts:
        """What picks the best round and stops training. A simulation's set-aside rows never do."""
        if settings.test_data and self.server:
            return {"": Verdict(1.0, self.server.loss, self.server.accuracy)}
        return self.client_verdicts(settings)

    @property
    def energy_estimated(self) -> bool:
        return any(update.usage.energy_estimated for update in self.updates.good.values())


def record_round(
    outcome: RoundOutcome, settings: Settings
) -> tuple[RoundRecord, list[ClientRecord]]:
    updates, scores = outcome.updates, outcome.scores
    names = sorted({*updates.good, *updates.failed, *scores.good, *scores.failed})
    clients = [_record_client(outcome, name, settings) for name in names]
    # A device that only evaluated would pull down the mean cost of a round.
    counted = updates if outcome.number else scores
    working = [client for client in clients if client.client in counted.good]
    verdicts = outcome.client_verdicts(settings).values()
    weights = [verdict.weight for verdict in verdicts]
    record = RoundRecord(
        round=outcome.number,
        clients_ok=len(counted.good),
        clients_failed=len(counted.failed),
        client_loss=fmean([v.loss for v in verdicts], weights) if verdicts else None,
        client_accuracy=fmean([v.accuracy for v in verdicts], weights) if verdicts else None,
        server_loss=outcome.server.loss if outcome.server else None,
        server_accuracy=outcome.server.accuracy if outcome.server else None,
        cpu_seconds=measured.mean(client.cpu_seconds for client in working),
        ram_mb=measured.mean(client.ram_mb for client in working),
        energy_joules=measured.total(client.energy_joules for client in clients),
        bytes_up=sum(client.bytes_up for client in clients),
        bytes_down=sum(client.bytes_down for client in clients),
        round_seconds=outcome.seconds,
    )
    return record, clients


def _record_client(outcome: RoundOutcome, name: str, settings: Settings) -> ClientRecord:
    update, score = outcome.updates.good.get(name), outcome.scores.good.get(name)
    reason = outcome.updates.failed.get(name) or outcome.scores.failed.get(name)
    usages = [reply.usage for reply in (update, score) if reply]
    shown = None if protects_statistics(settings) else update
    samples = shown.rows * settings.epochs if shown else None
    held_out_rows = rows_of(score) if score else None
    return ClientRecord(
        round=outcome.number,
        client=name,
        status="trained" if update else "failed" if reason else "evaluated",
        reason=reason,
        rows=shown.rows if shown else None,
        train_loss=shown.loss if shown else None,
        held_out_rows=held_out_rows,
        loss=score.loss if score and held_out_rows else None,
        accuracy=accuracy_of(score) if score and held_out_rows else None,
        cpu_seconds=measured.total(usage.cpu_seconds for usage in usages),
        ram_mb=measured.most(usage.ram_mb for usage in usages),
        energy_joules=measured.total(usage.energy_joules for usage in usages),
        temperature_c=measured.most(usage.temperature_c for usage in usages),
        samples_per_second=_ratio(samples, update.usage.seconds if update else None),
        samples_per_second_per_watt=_ratio(samples, update.usage.energy_joules if update else None),
        bytes_up=outcome.updates.bytes_up[name] + outcome.scores.bytes_up[name],
        bytes_down=outcome.updates.bytes_down[name] + outcome.scores.bytes_down[name],
    )


def _ratio(samples: int | None, cost: float | None) -> float | None:
    return samples / cost if samples and cost else None
