"""The `edgefed-agent` command. Each subcommand imports its work when it runs."""

import os

import click

from edgefed_common.commands import LazyGroup, run_command

_COMMANDS = {
    "join": ("setup:join", "Join a fleet with a token from `edgefed server invite`."),
    "run": ("run:run", "Take part in the fleet's training sessions."),
    "configure": ("setup:configure", "Show or change the data, the address and the limits."),
    "doctor": ("doctor:doctor", "Check the platform, the data and the way to the server."),
    "predict": ("predict:predict", "Answer a file's rows with a model of the fleet's."),
    "learn": ("learn:learn", "Learn what is normal here, for an anomaly model."),
    "bench": ("bench:bench", "Time a minibatch, phase by phase, with memory and energy."),
    "install-service": ("service:install_service", "Run the agent under systemd."),
}


@click.group(
    cls=LazyGroup,
    lazy={name: (f"{__name__}.{target}", line) for name, (target, line) in _COMMANDS.items()},
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="edgefed")
def agent() -> None:
    """Train with a fleet, on data that stays on this device."""


def main() -> None:
    # NumPy would start a thread for each core, whatever --threads says.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    run_command(agent)
