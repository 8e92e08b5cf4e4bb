"""`edgefed bench soak`: a schedule at work while its processes are killed."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option


@click.command()
@click.option("--sessions", type=click.IntRange(2, 1000), default=30, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@json_option
def command(sessions: int, seed: int, as_json: bool) -> None:
    """Scheduled training sessions on growing logs, while the server and agents are killed.

    Half as many follow undisturbed, since a process that is restarted can hide a leak.
    """
    import tempfile
    from pathlib import Path

    from edgefed.bench.soak_trial import soak

    with tempfile.TemporaryDirectory(prefix="edgefed-") as scratch:
        show(soak(Path(scratch), sessions, seed), as_json)
