"""The flags that say how a data file is read, for every command that reads one."""

import functools
from typing import Any

import click

from edgefed_common.commands import Command, with_flags

_FLAGS = (
    click.option("--label", metavar="COL", help="The column to predict.  [default: found]"),
    click.option(
        "--label-from",
        type=click.Choice(["file", "folder"]),
        help="Take each file's class from its name, or from its folder's.",
    ),
    click.option(
        "--label-pattern",
        metavar="REGEX",
        help="Finds the class in that name, as its first group.  [default: up to the first dot]",
    ),
    click.option(
        "--no-label", is_flag=True, default=None, help="The rows have none, as for --task anomaly."
    ),
    click.option("--drop", metavar="COL,COL", multiple=True, help="Columns to leave out."),
    click.option(
        "--categorical",
        metavar="COL,COL",
        multiple=True,
        help="Columns of text or codes to use as features, with an input for each category.",
    ),
    click.option(
        "--missing",
        metavar="V,V|none",
        multiple=True,
        help='More values that mean "no reading". none stops the search for -999 and the like.',
    ),
    click.option("--series", metavar="COL", help="No window spans a change in this column."),
    click.option(
        "--sample-rate",
        type=float,
        metavar="HZ",
        help="Rows a second, for --window.  [default: from the time column]",
    ),
    click.option(
        "--holdout",
        type=click.Choice(["random", "blocks", "tail"]),
        help="Which rows score the model.  [default: blocks with timestamps, else random]",
    ),
    click.option(
        "--baseline-rows",
        type=click.IntRange(min=1),
        metavar="N",
        help="For anomalies: learn from the first N rows, and score on the rest.",
    ),
    click.option(
        "--max-rows", type=click.IntRange(min=1), metavar="N", help="Keep the newest N rows."
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="The decimal mark, for a file whose numbers do not show it.",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        help="For text that is not UTF-8, UTF-16 or Windows-1252, such as shift_jis.",
    ),
)


def data_flags(command: Command) -> Command:
    """Add the flags to a command, which gets them as one argument, `options: DataOptions`."""

    @functools.wraps(command)
    def with_options(*args: Any, **kwargs: Any) -> Any:
        from edgefed_common.data.options import LISTS, parts_of, take_options

        kwargs |= {name: parts_of(kwargs[name]) for name in LISTS}  # Each may be repeated.
        options = take_options(kwargs)
        return command(*args, options=options, **kwargs)

    return with_flags(with_options, _FLAGS)
