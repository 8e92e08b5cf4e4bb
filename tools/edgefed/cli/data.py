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
    from edgefed_common.data.read import for_some_task
    from edgefed_common.front_end.spec import rate_text

    table = for_some_task(lambda task: load(file, options, task=task), options)
    holdout = holdout_rule(table, options)
    categories = {name: sorted(own, key=natural_order) for name, own in table.categories.items()}
    tabular = len(table.shape) == 1 and not table.vocabulary
    rate = table.runs(2, options.sample_rate or 0.0).sample_rate if tabular else 0.0
    if as_json:
        facts = {
            "rows": len(table),
            "features": table.features,
            "classes": table.class_counts,
            "warnings": table.warnings,
            "label": None if options.no_label else table.label,
            "quantity": table.task == "regression",
            "sample_rate": rate or None,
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
    shape += f" at {rate_text(rate)}" * bool(rate)
    click.echo(f"{table.name}: {len(table):,} rows{shape}, held out by the rule {holdout!r}")
    click.echo(f"features ({len(table.features):,}): {', '.join(table.features)}")
    for name, own in categories.items():
        click.echo(f"categories in {name!r} ({len(own)}): {quoted(own, len(own))}")
    labels = {
        "classification": f"classes in {table.label!r} ({len(table.class_counts):,}):",
        "regression": f"{table.label!r} is a quantity, which --task regression predicts",
        "anomaly": "no label, so only --task anomaly can use it",
    }
    click.echo(labels[table.task])
    width = max(map(len, table.class_counts), default=0)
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
    help="iid, dirichlet:ALPHA, classes:K, column:COL, file or folder.",
)
@click.option(
    "--window",
    type=click.IntRange(min=2),
    metavar="N",
    help="Keep stretches whole for such windows, and number them in a column, series.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="DIR")
@click.option("--overwrite", is_flag=True, help="Replace the client files that are in DIR.")
def split(
    file: str,
    options: "DataOptions",
    clients: int | None,
    how: str,
    window: int | None,
    seed: int,
    out: Path,
    overwrite: bool,
) -> None:
    """Divide FILE's rows into DIR/client-0.csv and so on (.npz for arrays)."""
    import re
    import tempfile
    from functools import partial

    from edgefed.datasets import load
    from edgefed.partitions import parse_partition, partition
    from edgefed_common.data.read import for_some_task
    from edgefed_common.data.write import write_csv, write_npz

    rule = parse_partition(how)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out needs a folder")
    old = [path for path in out.glob("*") if re.fullmatch(r"client-\d+\.(csv|npz)", path.name)]
    if old and not overwrite:
        raise InputError(f"{out} already has client files; choose another, or add --overwrite")
    if any(path.resolve() == Path(file).resolve() for path in old):
        raise InputError(f"{file} would be replaced by its own parts; choose another --out")
    table = for_some_task(lambda task: load(file, options, rule.by, task=task), options)
    if table.sound:
        raise InputError(f"{file} is sound; give each device its own WAV files")
    for text in table.warnings:
        click.echo(f"warning: {text}", err=True)
    divided = partition(table, rule, clients, seed, window).values()
    parts = {f"client-{n}": part for n, part in enumerate(divided)}
    arrays = (
        len(table.shape) > 1 or table.closed_classes or table.vocabulary or file.endswith(".npz")
    )
    as_csv = partial(write_csv, numbered_series=bool(window))
    suffix, write = (".npz", write_npz) if arrays else (".csv", as_csv)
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
        click.echo(
            f"{out / (name + suffix)}: {len(part):,} rows" + f", {classes} classes" * bool(classes)
        )
