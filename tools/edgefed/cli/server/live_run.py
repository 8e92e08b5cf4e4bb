"""Showing in this terminal a run that belongs to the daemon."""

from collections.abc import Callable
from pathlib import Path

import click

from edgefed_common.commands import to_copy
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.wording import plural
from edgefed_server.daemon.client import Admin, NotRunningError
from edgefed_server.daemon.jobs import Job, News
from edgefed_server.events import Event
from edgefed_server.state import ServerState
from edgefed_server.status import RunStatus


def submit_and_follow(
    state_dir: Path | None, job: Job, on_event: Callable[[Event], None]
) -> RunStatus:
    admin = Admin(ServerState.open(state_dir))
    return follow(admin, admin.submit(job), on_event)


def follow(admin: Admin, run: RunStatus, on_event: Callable[[Event], None]) -> RunStatus:
    """Returns when the run is over, and raises if it left no result."""
    told_ahead = 0
    again = f"{to_copy('edgefed server resume', run.folder)} follows it again"

    def show(news: News) -> None:
        nonlocal told_ahead
        if news.ahead not in (0, told_ahead):
            told_ahead = news.ahead
            click.echo(f"queued behind {plural(news.ahead, 'other run')}", err=True)
        for event in news.events:
            on_event(event)

    stop = to_copy("edgefed server stop")
    click.echo(f"This runs on the server. Ctrl-C leaves it running; {stop} ends it.", err=True)
    try:
        run = admin.follow(run, show)
    except KeyboardInterrupt:
        click.echo(f"\nIt goes on without this terminal. {again}.", err=True)
        raise SystemExit(1) from None
    except NotRunningError:
        raise EdgefedError(
            "the server has gone. The run goes on by itself once "
            f"{to_copy('edgefed server run')} is back, and {again}"
        ) from None
    if run.state in ("failed", "cancelled"):
        raise (InputError if run.bad_input else EdgefedError)(run.reason)
    return run
