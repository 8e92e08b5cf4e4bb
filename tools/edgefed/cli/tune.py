"""`edgefed tune`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed.cli.training_flags import training_flags
from edgefed_common.data_flags import data_flags
from edgefed_common.errors import InputError
from edgefed_common.files import check_writable, write_atomically
from edgefed_common.wording import aligned

if TYPE_CHECKING:
    from edgefed_common.data import DataOptions

_ROUNDS = 20
_QUIET_TENSORFLOW = {
    "KERAS_BACKEND": "tensorflow",
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}
_REFUSED = {
    "model": "tune looks for the model itself",
    "task": "tune looks only for classifiers",
    "window": "tune looks only for models of single rows",
    "test_data": "choosing an architecture by those rows would spoil them as a test",
    "dp_noise": "the choice among trials is outside any privacy guarantee",
    "dp_epsilon": "the choice among trials is outside any privacy guarantee",
}


@click.command()
@click.option("--data", required=True, metavar="NAME|FILE", help="A file, or a named data set.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    default="tuned.keras",
    show_default=True,
    metavar="FILE.keras",
    help="The best architecture, untrained.",
)
@click.option("--overwrite", is_flag=True, help="Replace that file.")
@click.option(
    "--max-bytes",
    type=click.IntRange(min=1),
    default=16_000,
    show_default=True,
    metavar="N",
    help="The most that its int8 file may take.",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 1000),
    default=20,
    show_default=True,
    metavar="N",
    help="Architectures to train.",
)
@click.option("--clients", type=int, metavar="N", help="As in simulate.")
@click.option("--partition", default="iid", metavar="HOW", help="As in simulate.")
@data_flags
@training_flags
def tune(
    data: str,
    out: Path,
    overwrite: bool,
    max_bytes: int,
    trials: int,
    clients: int | None,
    partition: str,
    options: "DataOptions",
    values: dict[str, Any],
) -> None:
    """Search for an architecture that fits a size limit and an ESP32, for --model.

    Each trial is a simulation with the flags below, of 20 rounds unless --rounds is given. None
    sees the test rows that `simulate` sets aside with the same --seed.
    """
    from edgefed import datasets
    from edgefed.simulation.scenario import Scenario, settings_for, use_for

    _check(out, overwrite, values)
    table = datasets.load(data, options, *use_for(values, partition))
    if table.vocabulary:
        raise InputError(f"{table.name} holds tokens, which no ESP32 takes; try shakespeare-lstm")
    settings = settings_for(table, {"rounds": _ROUNDS, **values})
    scenario = Scenario.divide(table, partition, clients, settings, options)

    os.environ.update(_QUIET_TENSORFLOW)
    from edgefed.experiments.architecture_search import search_architectures

    ranked = search_architectures(scenario, settings, max_bytes, trials)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, ranked[0].keras)
    rows = [
        (f"{t.held_out.loss:.4f}", f"{t.held_out.accuracy:.2%}", f"{t.int8_bytes:,}", t.layers)
        for t in ranked
    ]
    click.echo(aligned([("held-out loss", "accuracy", "int8 bytes", "layers"), *rows]))
    click.echo(
        f"\nThe first is in {out}, untrained. Train it with --model {out}.\n"
        f"The search never saw the test rows of `simulate --seed {settings.seed}` on this data. "
        "Another seed tests on rows that helped to choose it."
    )


def _check(out: Path, overwrite: bool, values: dict[str, Any]) -> None:
    for key, reason in _REFUSED.items():
        if key in values:
            raise InputError(f"leave out --{key.replace('_', '-')}: {reason}")
    if out.suffix != ".keras":
        raise InputError(f"--out must end in .keras, and {out} does not")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; choose another --out, or add --overwrite")
    check_writable(out.parent)
