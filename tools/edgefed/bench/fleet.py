"""`edgefed bench fleet`: the memory of real processes on Dry Bean, and what the link costs."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Memory of an agent and of the server over 200 rounds, and the link's cost.

    The link's cost is what a round takes beyond the same round on the in-process grid.
    """
    from edgefed.bench.fleet_rounds import measure

    show(measure(), as_json)
