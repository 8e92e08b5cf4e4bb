"""What a sweep measures in each run, and how each figure is written."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from edgefed_common.tasks import measures
from edgefed_common.toolchain import Precision
from edgefed_server import measured
from edgefed_server.records import RoundRecord, Summary

Extra = Literal["micro", "last5"]
"""Scores that a run folder does not hold. They cost time, so they are taken only if named."""

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Measure:
    heading: str
    decimals: int
    percent: bool = False
    extra: Extra | None = None

    @property
    def label(self) -> str:
        return self.heading + ", %" * self.percent

    def shown(self, value: float) -> float:
        return 100 * value if self.percent else value

    def text(self, value: float) -> str:
        return f"{self.shown(value):,.{self.decimals}f}"


def _share(heading: str, extra: Extra | None = None) -> Measure:
    return Measure(heading, 2, percent=True, extra=extra)


_OF_OTHER_TASKS = measures.MEASURES[measures.MEASURES.index(measures.RMSE) :]

MEASURES = {
    "test_accuracy": _share("test accuracy"),
    "test_balanced_accuracy": _share("balanced test accuracy"),
    "test_loss": Measure("test loss", 4),
    "majority_share": _share("commonest class"),
    "held_out_accuracy": _share("held-out accuracy"),
    "held_out_balanced_accuracy": _share("balanced held-out accuracy"),
    "held_out_loss": Measure("held-out loss", 4),
    **{
        f"{side}_{own.key}": Measure(
            f"{side.replace('_', '-')} {own.heading}", 2 if own.share else 3, own.share
        )
        for own in _OF_OTHER_TASKS
        for side in ("test", "held_out")
    },
    "micro_accuracy": _share("int8 in tflite-micro", "micro"),
    "last5_all_rows_loss": Measure("loss on all rows", 4, extra="last5"),
    "last5_client_loss": Measure("client loss", 4, extra="last5"),
    "last5_all_rows_accuracy": _share("accuracy on all rows", "last5"),
    "last5_client_accuracy": _share("client accuracy", "last5"),
    "last5_loss_deviation": _share("loss deviation", "last5"),
    "last5_accuracy_deviation": _share("accuracy deviation", "last5"),
    "parameters": Measure("weights", 0),
    "file_bytes": Measure("file bytes", 0),
    "gzip_bytes": Measure("gzipped bytes", 0),
    "compression_ratio": Measure("compression ratio", 2),
    "rounds_run": Measure("rounds run", 1),
    "best_round": Measure("best round", 1),
    "epsilon": Measure("epsilon", 2),
    "noise_multiplier": Measure("noise multiplier", 2),
    "cpu_seconds": Measure("client CPU s a round", 4),
    "ram_mb": Measure("client RAM MB", 1),
    "energy_joules": Measure("joules a round", 2),
    "round_seconds": Measure("s a round", 4),
    "round_bytes": Measure("bytes a round", 0),
    "last_round_bytes": Measure("bytes in the last round", 0),
}
DEFAULT_MEASURES = (
    *(f"{side}_{own.key}" for own in measures.LEADING for side in ("test", "held_out")),
    *("test_f1", "held_out_f1", "epsilon", "rounds_run"),
)


def extras_for(measures: Collection[str]) -> tuple[Extra, ...]:
    return tuple(sorted({extra for name in measures if (extra := MEASURES[name].extra)}))


def figures_of(summary: Summary, rounds: Sequence[RoundRecord], precision: Precision) -> Figures:
    """All that the run folder tells. Scores and sizes are those of the exported file."""
    file, trained = summary.files[precision], [record for record in rounds if record.round]
    test, held_out = file.test, file.clients
    sides = {"test": test, "held_out": held_out}
    return {
        **{
            f"{side}_{own.key}": getattr(score, own.key, None)
            for own in _OF_OTHER_TASKS
            for side, score in sides.items()
        },
        "test_accuracy": test.accuracy if test else None,
        "test_balanced_accuracy": test.balanced_accuracy if test else None,
        "test_loss": test.loss if test else None,
        "majority_share": max(map(sum, test.confusion)) / test.rows
        if test and test.macro_f1 is not None
        else None,
        "held_out_accuracy": held_out.accuracy if held_out else None,
        "held_out_balanced_accuracy": held_out.balanced_accuracy if held_out else None,
        "held_out_loss": held_out.loss if held_out else None,
        "parameters": summary.parameters,
        "file_bytes": file.bytes,
        "gzip_bytes": file.gzip_bytes,
        "compression_ratio": file.bytes / file.gzip_bytes,
        "rounds_run": summary.rounds_run,
        "best_round": summary.best_round,
        "epsilon": summary.epsilon,
        "noise_multiplier": summary.privacy.noise_multiplier if summary.privacy else None,
        "cpu_seconds": measured.mean(record.cpu_seconds for record in trained),
        "ram_mb": measured.mean(record.ram_mb for record in trained),
        "energy_joules": measured.mean(record.energy_joules for record in trained),
        "round_seconds": measured.mean(record.round_seconds for record in trained),
        "round_bytes": measured.mean(record.bytes_up + record.bytes_down for record in trained),
        "last_round_bytes": measured.mean(last.bytes_up + last.bytes_down for last in trained[-1:]),
    }
