"""`edgefed sweep`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed.cli.server import state_dir_option
from edgefed_common.commands import Command, with_flags
from edgefed_common.errors import EdgefedError

if TYPE_CHECKING:
    from edgefed.experiments.on_fleet import Fleet
    from edgefed.experiments.outcomes import Published

_FLAGS = (
    click.option(
        "--jobs",
        type=click.IntRange(1, 1024),
        metavar="N",
        help="Simulations at a time.  [default: one a core]",
    ),
    click.option(
        "--seeds",
        type=click.IntRange(1, 10_000),
        metavar="N",
        help="Seeds 0 to N-1, in place of the file's.",
    ),
    click.option("--cases", default="", metavar="NAME,NAME", help="Only these of its cases."),
)


def sweep_flags(command: Command) -> Command:
    return with_flags(command, _FLAGS)


@click.command()
@click.argument("file", type=click.Path(path_type=Path), metavar="FILE.toml")
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="The folder."
)
@sweep_flags
@click.option("--fleet", is_flag=True, help="Run on the server's devices, not in simulation.")
@click.option("--devices", default="", metavar="NAME,NAME", help="With --fleet: only these.")
@state_dir_option
def sweep(
    file: Path, out: Path, fleet: bool, devices: str, state_dir: Path | None, **flags: Any
) -> None:
    """Run a grid of settings over seeds, and write a CSV, a table and plots.

    The same command again does only the runs that are missing. A sweep file:

    \b
        seeds = 3
        [settings]
        data = "dry-bean"
        [grid]
        partition = ["iid", "dirichlet:0.5"]
        learning_rate = [0.05, 0.2]
    """
    if not fleet and (devices or state_dir):
        raise click.UsageError("--devices and --state-dir need --fleet")
    if fleet and flags["jobs"]:
        raise click.UsageError("a fleet does one run at a time; leave out --jobs")
    from edgefed.experiments.on_fleet import Fleet

    run_and_show(file, out, fleet=Fleet(state_dir, _names(devices)) if fleet else None, **flags)


def run_and_show(
    file: Path,
    out: Path,
    jobs: int | None,
    seeds: int | None,
    cases: str,
    fleet: "Fleet | None" = None,
    published: "Published" = (),
) -> None:
    from edgefed.experiments.sweep import run_sweep
    from edgefed.experiments.sweep_file import read_sweep

    narrowed = read_sweep(file).narrowed(seeds, _names(cases))
    table, missing = run_sweep(narrowed, out, jobs or os.cpu_count() or 1, fleet, published)
    if table:
        click.echo(f"\n{table}\nResults and plots: {out}")
    if missing:
        runs = "1 run has" if missing == 1 else f"{missing:,} runs have"
        raise EdgefedError(f"{runs} not finished; the same command goes on from here")


def _names(text: str) -> tuple[str, ...]:
    return tuple(sorted({name.strip() for name in text.split(",")} - {""}))
