"""`edgefed bench session`: a whole `simulate`, against the import of TensorFlow alone."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option


@click.command()
@json_option
def command(as_json: bool) -> None:
    """50 rounds with 10 clients, export and report included, against importing TensorFlow."""
    from edgefed.bench.simulations import against_the_import

    show(against_the_import(), as_json)
