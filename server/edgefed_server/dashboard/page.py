"""The dashboard is one page, rendered here; its script only fetches it again."""

import base64
import hashlib
from functools import cache
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader

from edgefed_common.tasks import leading
from edgefed_server.dashboard.reports import why_no_report
from edgefed_server.dashboard.snapshot import Snapshot
from edgefed_server.registry.descriptions import main_measures
from edgefed_server.report.curves import learning_curves
from edgefed_server.report.pages import templates
from edgefed_server.state import ServerState
from edgefed_server.status import RunStatus

_MOST_ESP32S_SHOWN = 200
_MOST_EVALUATED_SHOWN = 50


def render_dashboard(snapshot: Snapshot, state: ServerState) -> str:
    status, progress = snapshot.status, snapshot.progress
    window_size = status.settings.early_stop_window if status.settings else 0
    charts = learning_curves(
        progress.rounds,
        progress.windows,
        window_size,
        progress.summary.best_round if progress.summary else None,
    )
    live = {
        model.listing.name: model.listing.live for model in snapshot.models if model.listing.live
    }
    polls = sorted(
        status.esp32s,
        key=lambda poll: (
            status.is_silent(poll),
            not (poll.refusal or poll.troubles),
            poll.model_version == live.get(poll.model),
        ),
    )
    return (
        _templates()
        .get_template("dashboard.html")
        .render(
            config=state.config,
            for_this_folder=state.for_this_folder,
            no_report={run.id: why_no_report(run, status) for run in status.past},
            status=status,
            progress=progress,
            charts=charts,
            window_size=window_size,
            models=snapshot.models,
            live=live,
            main_measures=main_measures,
            polls=polls,
            silent=sum(map(status.is_silent, polls)),
            most_polls=_MOST_ESP32S_SHOWN,
            most_evaluated=_MOST_EVALUATED_SHOWN,
            leading=leading,
            script=_script(),
        )
    )


def render_no_report(run: RunStatus | None, why: str | None) -> str:
    return _templates().get_template("no_report.html").render(run=run, why=why)


@cache
def content_policy() -> str:
    """The page's own script may run and fetch the page. Nothing else may run or load."""
    digest = base64.b64encode(hashlib.sha256(_script().encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; frame-ancestors 'none'"
    )


@cache
def _script() -> str:
    return Path(__file__).with_name("refresh.js").read_text(encoding="utf-8")


@cache
def _templates() -> Environment:
    loaders = [PackageLoader(f"edgefed_server.{package}") for package in ("dashboard", "report")]
    return templates().overlay(loader=ChoiceLoader(loaders))
