"""The `edgefed` command. Each subcommand imports its work when it runs, so help is instant."""

import click

from edgefed.extras import require_server_extra
from edgefed_common.commands import LazyGroup, run_command

_COMMANDS = {
    "demo": ("edgefed.cli.simulate:demo", "Train the Dry Bean CNN on ten simulated clients."),
    "simulate": ("edgefed.cli.simulate:simulate", "Train on simulated clients on this machine."),
    "predict": ("edgefed.cli.predict:predict", "Classify a file's rows with a run's model."),
    "data": ("edgefed.cli.data:data", "Inspect a data file, or split it among clients."),
    "server": ("edgefed.cli.server:server", "Run a server for real devices, and train on them."),
    "sweep": ("edgefed.cli.sweep:sweep", "Run a grid of settings over seeds."),
    "tune": ("edgefed.cli.tune:tune", "Search for an architecture under a size limit."),
    "reproduce": ("edgefed.cli.reproduce:reproduce", "Repeat an experiment from the papers."),
    "esp32": ("edgefed.cli.esp32:esp32", "Provision and flash ESP32s."),
    "bench": ("edgefed.cli.bench:bench", "Measure speed and memory."),
}


@click.group(
    cls=LazyGroup, lazy=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(package_name="edgefed")
@click.pass_context
def edgefed(context: click.Context) -> None:
    """Federated learning for fleets of small devices."""
    if context.invoked_subcommand not in ("predict", "data"):
        require_server_extra()


def main() -> None:
    run_command(edgefed)
