"""`edgefed bench data`: how reading scales, and an agent's memory on a large file."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option


@click.command()
@click.option("--rows", type=click.IntRange(min=1000), default=2_000_000, show_default=True)
@json_option
def command(rows: int, as_json: bool) -> None:
    """Memory and time of reading and training on a generated CSV of 16 features.

    Reading is timed on the file and on a tenth of it. Then a real agent trains on it for a round.
    """
    from edgefed.bench.data_volume import measure

    show(measure(rows), as_json)
