"""`edgefed server`: the daemon, and the commands that drive it."""

from pathlib import Path

import click

from edgefed_common.commands import LazyGroup

state_dir_option = click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The server's keys, devices and models.  [default: ~/.local/share/edgefed/server]",
)

_COMMANDS = {
    "init": ("setup:init", "Make the state folder, with its keys."),
    "run": ("setup:run", "Run the server."),
    "install-service": ("service:install_service", "Run the server under systemd."),
    "invite": ("devices:invite", "Print a one-time token with which a device can join."),
    "devices": ("devices:devices", "List the devices."),
    "revoke": ("devices:revoke", "Cut a device off."),
    "train": ("training:train", "Train on the fleet, once or on a schedule."),
    "resume": ("training:resume", "Go on with an interrupted training session."),
    "stop": ("training:stop", "End the running training session, keeping its best model."),
    "status": ("status:status", "Show what the server is doing, and whether all is well."),
    "schedules": ("status:schedules", "List the schedules."),
    "unschedule": ("status:unschedule", "Remove a schedule."),
    "compare": ("compare:compare", "Time a training step on every device, by type of device."),
    "evaluate": ("evaluate:evaluate", "Score a live model on the newest rows, and find drift."),
    "publish": ("models:publish", "Publish a run's model."),
    "models": ("models:models", "List the published models."),
    "rollback": ("models:rollback", "Serve a model's earlier version again."),
    "dismiss": ("models:dismiss", "Stop reporting that a model was held back."),
    "backup": ("backup:backup", "Copy keys, devices, ledger and models into one file."),
    "restore": ("backup:restore", "Rebuild the state folder from a backup."),
    "change-key": ("backup:change_key", "Sign models with the spare key from now on."),
}


@click.group(
    cls=LazyGroup,
    lazy={name: (f"{__name__}.{target}", line) for name, (target, line) in _COMMANDS.items()},
)
def server() -> None:
    """Run a fleet of real devices."""
