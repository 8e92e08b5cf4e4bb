"""What both commands share: subcommands that load when used, --json, one message a failure."""

import importlib
import json
import logging
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from edgefed_common.errors import EdgefedError, suggestion

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
check_option = click.option(
    "--check",
    is_flag=True,
    help="Add `suspect`: the features that are missing, marked, or far outside the training data. "
    "For anomalies, add `causes` too.",
)
baseline_option = click.option(
    "--baseline", metavar="FILE", help="For an anomaly model: this device's normal rows."
)


class LazyGroup(click.Group):
    """A group whose subcommands are given as `name: ("module:attribute", "one line of help")`."""

    def __init__(self, *args: Any, lazy: Mapping[str, tuple[str, str]], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._lazy)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._lazy:
            if not ctx.resilient_parsing and (hint := suggestion(cmd_name, self._lazy)):
                ctx.fail(f"no command {cmd_name!r}{hint}")
            return None
        module, attribute = self._lazy[cmd_name][0].split(":")
        command: click.Command = getattr(importlib.import_module(module), attribute)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, line) for name, (_, line) in self._lazy.items()])


def with_flags(command: Command, flags: Sequence[Callable[[Command], Command]]) -> Command:
    """Add click's options, which help then lists in this order."""
    for flag in reversed(flags):
        flag(command)
    return command


def to_copy(command: str, *arguments: object) -> str:
    """A next step for a message, which works on the same --state-dir as the running command."""
    context = click.get_current_context(silent=True)
    if context and (folder := context.params.get("state_dir")):
        arguments += ("--state-dir", folder)
    return f"`{shlex.join([*command.split(), *map(str, arguments)])}`"


def echo_json(value: object) -> None:
    import msgspec

    click.echo(json.dumps(value, indent=2, default=msgspec.to_builtins))


def run_command(command: click.Command) -> None:
    """Run a command line, with logs on stderr and no traceback for an expected failure."""
    handler = logging.StreamHandler()
    for package in ("edgefed", "edgefed_agent", "edgefed_common", "edgefed_server"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        command.main()
    except EdgefedError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        click.echo(f"error: {cause}", err=True)
        sys.exit(1)
