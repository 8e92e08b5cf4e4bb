"""`edgefed server status`, `schedules` and `unschedule`. Only the first needs the daemon."""

import sys
from pathlib import Path

import click

from edgefed.cli.server import state_dir_option
from edgefed_common.commands import echo_json, json_option


@click.command()
@json_option
@state_dir_option
def status(as_json: bool, state_dir: Path | None) -> None:
    """Show what the server is doing.

    The exit status is 1 if the server is not running, or has a problem: damaged state, a full
    disk, a schedule whose last run failed, a model that was held back, or a quiet device.
    """
    from edgefed.cli.server import listings
    from edgefed_server.daemon.client import Admin, NotRunningError
    from edgefed_server.state import ServerState

    state = ServerState.open(state_dir)
    try:
        found = Admin(state).status()
    except NotRunningError as error:
        from edgefed_server.daemon.health import Health

        raise NotRunningError("\n".join([str(error), *Health(state).damage()])) from None
    if as_json:
        echo_json(found)
    else:
        click.echo(listings.status_text(found))
    sys.exit(bool(found.problems))


@click.command()
@json_option
@state_dir_option
def schedules(as_json: bool, state_dir: Path | None) -> None:
    """List the schedules that `train --every` and `evaluate --every` have stored."""
    from edgefed.cli.server import listings

    status = listings.status_or_stored(state_dir)
    if as_json:
        echo_json(status.schedules)
    else:
        nothing = "No schedules. `edgefed server train --every 24h --name MODEL` stores one."
        click.echo(listings.schedules_text(status) or nothing)


@click.command()
@click.argument("model")
@click.option("--evaluation", is_flag=True, help="That of its evaluations, if it has both kinds.")
@state_dir_option
def unschedule(model: str, evaluation: bool, state_dir: Path | None) -> None:
    """Remove a model's schedule. Its run folders stay, and a run in progress goes on."""
    from edgefed_server.daemon.schedules import remove
    from edgefed_server.state import ServerState

    store = ServerState.open(state_dir).store
    kind = remove(store, model, ["evaluate"] if evaluation else ["train", "evaluate"])
    click.echo(f"{'the evaluation of ' * (kind == 'evaluate')}{model} is no longer scheduled")
