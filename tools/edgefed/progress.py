"""A training session as a terminal shows it: a line a round on stderr, then a short summary."""

from collections.abc import Mapping
from pathlib import Path

import click

from edgefed_common.tasks import Score, leading
from edgefed_common.tasks.measures import ACCURACY
from edgefed_common.wording import by_reason, listed, plural
from edgefed_server.events import Event, Finished, LeftOut, Notice, RoundDone, Started, Waiting
from edgefed_server.records import DROPPED, Summary
from edgefed_server.run_folder import REPORT

_SHOWN = 3
"""So many of each file's figures fit on its line."""
_ENDINGS = {
    "completed": "Completed",
    "stopped_early": "Stopped early",
    "budget_spent": "Privacy budget spent",
    "aborted": "Aborted",
}


class Progress:
    def __init__(self) -> None:
        self._rounds = 0
        self._told: set[str] = set()

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text, level):
                self._told.add(text)
                _say(f"{'note' if level == 'note' else 'warning'}: {text}")
            case Waiting(present, absent, needed, seconds_left):
                here = f" ({listed(present)})" if present else ""
                away = f"; absent: {listed(absent)}" if absent else ""
                _say(
                    f"waiting for devices, {seconds_left:.0f} s at most: "
                    f"{len(present)} of {needed} here{here}{away}"
                )
            case LeftOut(reasons):
                _say_reasons("left out", reasons)
            case Started(data, model, parameters, rounds, history):
                self._rounds = rounds
                rows = f"{data.rows:,} rows, " if data.rows is not None else ""
                how = f", {data.partition}" if data.partition else ""
                since = f", from round {history[-1].round}" if history else ""
                _say(
                    f"Training {Path(model).name} ({parameters:,} weights) on {data.name} "
                    f"({rows}{plural(data.clients, 'client')}{how}){since}"
                )
            case RoundDone():
                self._round(event)
            case Finished(summary, folder):
                for text in summary.notices:
                    if text not in self._told and text not in summary.warnings:
                        _say(f"note: {text}")
                click.echo(closing_summary(summary, Path(folder)), err=summary.status == "aborted")

    def _round(self, event: RoundDone) -> None:
        record = event.record
        parts = [
            f"round {record.round:>{len(str(self._rounds))}}/{self._rounds}",
            f"{record.clients_ok}/{record.clients_ok + record.clients_failed} ok",
        ]
        for side, loss, figure in (
            ("clients", record.client_loss, leading(record, "client_")),
            ("server", record.server_loss, leading(record, "server_")),
        ):
            if loss is not None and figure:
                shown = figure.text() if figure.measure == ACCURACY else str(figure)
                parts.append(f"{side}: loss {loss:.3f}, {shown:>6}")
        if event.epsilon is not None:
            parts.append(f"epsilon {event.epsilon:.2f}")
        _say("   ".join([*parts, f"{record.round_seconds:.2f} s"]))
        failed = {c.client: c.reason for c in event.clients if c.reason and c.reason != DROPPED}
        _say_reasons("  left out of this round", failed)


def closing_summary(summary: Summary, folder: Path) -> str:
    why = f": {summary.reason}" if summary.reason else ""
    rounds = plural(summary.rounds_run, "round")
    lines = [f"{_ENDINGS[summary.status]} after {rounds} on {summary.data.name}{why}."]
    warnings = [f"Warning: {text}." for text in summary.warnings]
    if summary.status == "aborted":
        kept = f"The model of round {summary.best_round} is" if summary.best_round else "The log is"
        return "\n".join([f"{lines[0]} {kept} in {folder}", *warnings])
    lines = [*warnings, *lines]
    float32 = summary.files["float32"]
    if rows := float32.score:
        where = "test rows" if float32.test else "rows that the devices held out"
        lines.append(f"The model of round {summary.best_round}, on {rows.rows:,} {where}:")
    for precision, file in summary.files.items():
        size = f"{file.bytes:>9,} bytes, {file.gzip_bytes:>7,} gzipped"
        lines.append(f"  {precision:<8}{_figures(file.score)}{size}")
    if rows and (rest := rows.figures()[_SHOWN:]) and rows.accuracy is None:
        lines.append(f"  {', '.join(map(str, rest))}")
    if privacy := summary.whole_privacy():
        lines.append(f"Privacy: {privacy.in_words()}")
    report = f"Report: {folder / REPORT}" if (folder / REPORT).exists() else f"Folder: {folder}"
    return "\n".join(["", *lines, report])


def _figures(score: Score | None) -> str:
    if score is None:
        return ""
    if score.accuracy is None:
        return ", ".join(map(str, score.figures()[:_SHOWN])) + " "
    return f"{score.accuracy:7.2%} right, {score.balanced_accuracy:7.2%} balanced "


def _say_reasons(lead: str, reasons: Mapping[str, str]) -> None:
    for line in by_reason(reasons):
        _say(f"{lead}: {line}")


def _say(line: str) -> None:
    click.echo(line, err=True)
