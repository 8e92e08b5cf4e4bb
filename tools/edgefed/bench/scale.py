"""`edgefed bench scale`: `simulate` with 1,000 clients, as more and more of them are sampled."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Memory and time of 1,000 simulated clients on Dry Bean."""
    from edgefed.bench.simulations import as_the_sample_grows

    show(as_the_sample_grows(), as_json)
