"""`edgefed bench provider`: a fleet of ESP32s polls a real daemon while it trains and publishes."""

import click

from edgefed.bench.output import show
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError


@click.command()
@click.option("--devices", type=click.IntRange(1, 4000), default=1000, show_default=True)
@click.option("--seconds", type=click.FloatRange(1, 3600), default=30, show_default=True)
@json_option
def command(devices: int, seconds: float, as_json: bool) -> None:
    """Poll the model port, and check every bundle, during a training session."""
    from edgefed.bench.provider_load import measure

    figures = measure(devices, seconds)
    show(figures, as_json)
    if figures["errors"]:
        raise EdgefedError(f"{figures['errors']} polls failed; the first: {figures['first_error']}")
