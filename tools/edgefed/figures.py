"""Measured figures, as tables for people or as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from edgefed_common.commands import echo_json
from edgefed_common.wording import aligned


def show(figures: Mapping[str, Any], as_json: bool) -> None:
    """Print single values as lines, and lists of like mappings as tables."""
    if as_json:
        echo_json(figures)
        return
    for name, value in figures.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            click.echo(f"\n{name}\n{_table(value)}\n")
        else:
            click.echo(f"{name}: {_cell(value)}")


def _table(rows: Sequence[Mapping[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    return aligned([names, *([_cell(row.get(name)) for name in names] for row in rows)])


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)
