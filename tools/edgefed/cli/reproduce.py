"""`edgefed reproduce`."""

import json
from pathlib import Path
from typing import Any

import click

from edgefed.cli.sweep import run_and_show, sweep_flags
from edgefed_common.wording import aligned


@click.command()
@click.argument("name", required=False)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: runs/NAME]")
@sweep_flags
@click.option("--json", "as_json", is_flag=True, help="List the experiments as JSON.")
def reproduce(name: str | None, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Repeat an experiment from a paper, and show our figures beside its own.

    With no NAME, list them. Each is a sweep, whose file is left in the folder for you to copy.
    """
    from edgefed.experiments import reproductions

    if name is None:
        titles = reproductions.titles()
        click.echo(json.dumps(titles, indent=2) if as_json else aligned(list(titles.items())))
        return
    if as_json:
        raise click.UsageError("--json is for the list; an experiment writes results.csv")
    file, published = reproductions.sweep_path(name), reproductions.published(name)
    run_and_show(file, out or Path("runs", name), published=published, **flags)
