"""The server's status, in words and tables."""

from collections.abc import Iterator
from pathlib import Path

import click

from edgefed.cli.server.times import span
from edgefed_common.tasks import leading
from edgefed_common.wording import aligned, by_reason, listed, plural, quoted
from edgefed_server.daemon.client import Admin, NotRunningError
from edgefed_server.evaluations import Evaluation
from edgefed_server.events import RoundDone, Started, Waiting
from edgefed_server.state import ServerState
from edgefed_server.status import DeviceStatus, RunStatus, ServerStatus

_RECENT_RUNS = 5
_NAMES_SHOWN = 10


def status_or_stored(state_dir: Path | None) -> ServerStatus:
    """For a listing, which must not show what cannot be read as nothing."""
    state = ServerState.open(state_dir)
    state.store.check()
    try:
        return Admin(state).status()
    except NotRunningError:
        from edgefed_server.daemon.history import History
        from edgefed_server.daemon.overview import Overview
        from edgefed_server.provider.polls import POLLS, PollRecord

        click.echo("note: the server is not running", err=True)
        return Overview(state, History(state.store), PollRecord(state.path / POLLS)).status()


def status_text(status: ServerStatus) -> str:
    welcome = [device for device in status.devices if not device.revoked]
    offline = [device.name for device in welcome if not device.online]
    lines = [f"PROBLEM: {problem}" for problem in status.problems] or ["OK"]
    lines.append(f"Server: edgefed {status.version}, up for {span(status.now - status.started)}")
    away = f"; offline: {listed(offline, _NAMES_SHOWN)}" if offline else ""
    lines.append(f"Devices: {len(welcome) - len(offline)} of {len(welcome)} online{away}")
    troubled = [p for p in status.esp32s if p.baseline_trouble and not status.is_silent(p)]
    lines += [
        f"ESP32 {p.device}, on {p.model}: {p.baseline_trouble}" for p in troubled[:_NAMES_SHOWN]
    ]
    if others := troubled[_NAMES_SHOWN:]:
        lines.append(f"`edgefed server devices` lists {plural(len(others), 'more such ESP32')}")
    if status.running:
        lines.append(f"Running: {status.running.folder}, {_progress(status)}")
    if awaited := [f"{d.name} ({span(d.awaited_s or 0)})" for d in status.awaited()]:
        lines.append(f"Waiting for an answer from {listed(awaited, _NAMES_SHOWN)}")
    lines += [f"Queued: {run.folder}" for run in status.queued]
    if not status.running and not status.queued:
        lines.append("No training session is in progress")
    if status.evaluating:
        lines.append(f"Evaluating: {listed(status.evaluating)}")
    for found in status.evaluations.values():
        lines += ["", f"Evaluated {_ago(status, found.time)}: {_verdict(found)}"]
        lines += [f"  Caution: {text}" for text in found.cautions[:_NAMES_SHOWN]]
        for name in found.drifting()[:_NAMES_SHOWN]:
            lines.append(f"  Drift on {name}: {quoted(found.devices[name].drifted)}")
        if more := found.drifting()[_NAMES_SHOWN:]:
            lines.append(f"  Drift on {plural(len(more), 'more device')}")
    if status.schedules:
        lines += ["", schedules_text(status)]
    if status.past:
        lines += ["", "Recent runs:"]
        lines += [
            f"  {_ago(status, run.ended)}  {run.folder}: {outcome(run)}"
            for run in status.past[:_RECENT_RUNS]
        ]
    return "\n".join(lines)


def evaluation_text(found: Evaluation) -> str:
    rows = [
        (
            name,
            f"{device.rows:,}",
            f"{device.score.rows if device.score else 0:,} {'new' if device.new else 'held out'}",
            leading(device.score) or "",
            quoted(device.drifted),
        )
        for name, device in found.devices.items()
    ]
    drift = [
        f"{name}: {feature.name!r} {feature.drift}"
        for name, device in found.devices.items()
        for feature in device.features
        if feature.drift
    ]
    notes = [
        *(f"Caution: {text}" for text in found.cautions),
        *(f"Left out: {text}" for text in by_reason(found.left_out)),
    ]
    table = aligned([("device", "rows", "scored", "score", "drifted"), *rows])
    parts = (_verdict(found), table, "\n".join(drift) or "No drift", "\n".join(notes))
    return "\n\n".join(filter(None, parts))


def _verdict(found: Evaluation) -> str:
    devices, figure = plural(len(found.devices), "device"), leading(found.score) or "no score"
    text = f"{found.model} version {found.version} on {devices}, {figure}"
    before = leading(found.published_score)
    return f"{text}, against {before.text()} when published" if before else text


def outcome(run: RunStatus) -> str:
    text = run.state.replace("_", " ")
    if run.rounds_run is not None:
        text += f" after {plural(run.rounds_run, 'round')}"
    if run.state in ("failed", "aborted"):
        return f"{text}: {run.reason}"
    if figure := leading(run):
        text += f", {figure}"
    if run.published is not None:
        text += f", published as {run.name} version {run.published}"
    return f"{text}, held back from {run.name}: {run.held_back}" if run.held_back else text


def schedules_text(status: ServerStatus) -> str:
    rows = [
        (
            schedule.name + " (evaluation)" * (schedule.kind == "evaluate"),
            span(schedule.every_s),
            f"in {span(schedule.due - status.now)}" if schedule.due > status.now else "now",
            schedule.folder,
            outcome(schedule.last) if schedule.last else "",
        )
        for schedule in status.schedules
    ]
    return aligned([("schedule", "every", "next", "folder", "last run"), *rows]) if rows else ""


def devices_text(status: ServerStatus) -> str:
    if not status.devices and not status.esp32s:
        return "No device has joined. `edgefed server invite DEVICE` makes a token for one."
    return "\n\n".join(_device_tables(status))


def _device_tables(status: ServerStatus) -> Iterator[str]:
    if status.devices:
        epsilon = (
            f"epsilon (delta {status.delta:g})" if any(d.epsilon for d in status.devices) else ""
        )
        heading = (
            "device",
            "state",
            "last seen",
            "address",
            "board",
            "edgefed",
            epsilon,
            "answer time",
            "models" if any(d.models for d in status.devices) else "",
            "",
        )
        yield aligned([heading, *(_device_row(status, device) for device in status.devices)])
    if status.esp32s:
        rows = [
            (
                p.device,
                p.model,
                p.model_version or "",
                p.firmware or "",
                _ago(status, p.seen) + " (silent)" * status.is_silent(p),
                f"{p.counts.answers:,}" if p.counts else "",
                p.refusal or "",
                ". ".join(p.troubles),
            )
            for p in status.esp32s
        ]
        yield aligned(
            [
                ("ESP32", "model", "version", "firmware", "last poll", "answers", "refusal", ""),
                *rows,
            ]
        )


def _device_row(status: ServerStatus, device: DeviceStatus) -> tuple[str, ...]:
    states = {"revoked": device.revoked, "online": device.online, "quiet": device.quiet}
    answer_s = device.online and device.last_round and device.last_round.answer_seconds
    return (
        device.name,
        next((name for name, holds in states.items() if holds), "offline"),
        "now" if device.online else _ago(status, device.last_seen),
        device.address or "",
        device.description.board,
        device.description.version,
        f"{device.epsilon:.3g}" if device.epsilon else "",
        f"{answer_s:.2f} s" if answer_s else "",
        listed([f"{name} {version}" for name, version in device.models.items()]),
        ". ".join(device.troubles),
    )


def _progress(status: ServerStatus) -> str:
    for event in reversed(status.events):
        match event:
            case Waiting(present, absent, needed):
                away = f"; absent: {listed(absent, _NAMES_SHOWN)}" if absent else ""
                return f"waiting for devices: {len(present)} of {needed} here{away}"
            case RoundDone(record) if status.settings:
                figure = leading(record, "server_") or leading(record, "client_")
                right = f", {figure}" if figure else ""
                return f"round {record.round} of {status.settings.rounds} done{right}"
            case Started():
                return "training"
    return "getting ready"


def _ago(status: ServerStatus, moment: float | None) -> str:
    return "never" if moment is None else f"{span(status.now - moment)} ago"
