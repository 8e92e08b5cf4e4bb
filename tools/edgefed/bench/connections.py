"""`edgefed bench connections`: how many agents one server holds."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option


@click.command()
@click.option("--agents", type=click.IntRange(1, 5000), default=1000, show_default=True)
@json_option
def command(agents: int, as_json: bool) -> None:
    """Agents join a real server and train for 10 rounds, all reconnect, and train 10 more.

    Then the server is killed and restarted, and they train once more. The agents share this
    process, so their work is done one after another.
    """
    from edgefed.bench.connections_load import measure

    show(measure(agents), as_json)
