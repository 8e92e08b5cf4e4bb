"""`edgefed data`: look at a file as training would, or divide it among devices."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgefed_common.commands import echo_json, json_option
from edgefed_common.data_flags import data_flags
from edgefed_common.errors import InputError
from edgefed_common.wording import quoted

if TYPE_CHECKING:
    from edgefed_common.data import DataOptions


@click.group()
def data() -> None:
    """Inspect a data file, or split it among clients."""


@data.command()
@click.argument("file")
@data_flags
@json_option
def inspect(file: str, options: "DataOptions", as_json: bool) -> None:
    """Show the rows, features and classes that FILE gives, and all that is doubtful in it.

    FILE is a file, a folder, a pattern or a data set's name.
    """
    from edgefed.datasets import load
    from edgefed_common.data.holdout import holdout_rule
    from edgefed_common.data.names import natural_order

    table = load(file, options)
    holdout = holdout_rule(table, options)
    categories = {name: sorted(own, key=natural_order) for name, own in table.categories.items()}
    if as_json:
        facts = {
            "rows": len(table),
            "features": table.features,
            "classes": table.class_counts,
            "warnings": table.warnings,
            "label": table.label,
            "shape": table.shape,
            "holdout": holdout,
            "markers": {
                n: own for n, own in zip(table.features, table.markers, strict=False) if own
            },
            "categories": categories,
        }
        echo_json(facts)
        return
    shape = f" of shape {table.shape}" if len(table.shape) > 1 else ""
    click.echo(f"{table.name}: {len(table):,} rows{shape}, held out by the rule {holdout!r}")
    click.echo(f"features ({len(table.features):,}): {', '.join(table.features)}")
    for name, own in categories.items():
        click.echo(f"categories in {name!r} ({len(own)}): {quoted(own, len(own))}")
    click.echo(f"classes in {table.label!r} ({len(table.class_counts):,}):")
    width = max(map(len, table.class_counts))
    for name, count in table.class_counts.items():
        click.echo(f"  {name:<{width}}  {count:>9,}  {count / len(table):6.1%}")
    for text in table.warnings:
        click.echo(f"warning: {text}")


@data.command()
@click.argument("file")
@data_flags
@click.option("--clients", type=click.IntRange(min=1), help="[default: 10, or one for each value]")
@click.option(
    "--partition",
    "how",
    default="iid",
    show_default=True,
    metavar="HOW",
    help="iid, dirichlet:ALPHA, classes:K or column:COL.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR")
@click.option("--overwrite", is_flag=True, help="Replace the client files that are in DIR.")
def split(
    file: str,
    options: "DataOptions",
    clients: int | None,
    how: str,
    seed: int,
    out: Path,
    overwrite: bool,
) -> None:
    """Divide FILE's rows into DIR/client-0.csv and so on (.npz for arrays)."""
    import re
    import tempfile

    from edgefed.datasets import load
    from edgefed.partitions import parse_partition, partition
    from edgefed_common.data.write import write_csv, write_npz

    rule = parse_partition(how)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out needs a folder")
    old = [path for path in out.glob("*") if re.fullmatch(r"client-\d+\.(csv|npz)", path.name)]
    if old and not overwrite:
        raise InputError(f"{out} already has client files; choose another, or add --overwrite")
    if any(path.resolve() == Path(file).resolve() for path in old):
        raise InputError(f"{file} would be replaced by its own parts; choose another --out")
    table = load(file, options, group_by=rule.column)
    for text in table.warnings:
        click.echo(f"warning: {text}", err=True)
    parts = partition(table, rule, clients, seed)
    arrays = (
        len(table.shape) > 1 or table.closed_classes or table.vocabulary or file.endswith(".npz")
    )
    suffix, write = (".npz", write_npz) if arrays else (".csv", write_csv)
    out.mkdir(parents=True, exist_ok=True)
    # An earlier split stays whole until the new one is written.
    with tempfile.TemporaryDirectory(prefix=".", dir=out) as scratch:
        for name, part in parts.items():
            write(part, Path(scratch, name + suffix), options.markers)
        for path in old:
            path.unlink()
        for name in parts:
            Path(scratch, name + suffix).replace(out / (name + suffix))
    for name, part in parts.items():
        classes = sum(map(bool, part.class_counts.values()))
        click.echo(f"{out / (name + suffix)}: {len(part):,} rows, {classes} classes")
