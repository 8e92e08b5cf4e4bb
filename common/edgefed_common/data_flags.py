"""The flags that say how a data file is read, for every command that reads one."""

import functools
from typing import Any

import click

from edgefed_common.commands import Command, with_flags

_FLAGS = (
    click.option("--label", metavar="COL", help="The column to predict.  [default: found]"),
    click.option("--drop", metavar="COL,COL", multiple=True, help="Columns to leave out."),
    click.option(
        "--holdout",
        type=click.Choice(["random", "blocks", "tail"]),
        help="Which rows score the model.  [default: blocks with timestamps, else random]",
    ),
    click.option(
        "--max-rows", type=click.IntRange(min=1), metavar="N", help="Keep the newest N rows."
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, for a file whose numbers do not show it.",
    ),
)


def data_flags(command: Command) -> Command:
    """Add the flags to a command, which gets them as one argument, `options: DataOptions`."""

    @functools.wraps(command)
    def with_options(*args: Any, drop: tuple[str, ...], **kwargs: Any) -> Any:
        from edgefed_common.data.options import DataOptions

        given = {name: kwargs.pop(name) for name in ("label", "holdout", "max_rows", "decimal")}
        names = (name.strip() for text in drop for name in text.split(","))
        options = DataOptions(drop=tuple(filter(None, names)), **given)
        return command(*args, options=options, **kwargs)

    return with_flags(with_options, _FLAGS)
