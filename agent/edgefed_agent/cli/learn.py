"""`edgefed-agent learn`."""

from pathlib import Path

import click

from edgefed_agent.cli.flags import state_dir_option
from edgefed_common.errors import InputError


@click.command()
@click.argument("file", required=False)
@click.option("--name", metavar="MODEL", help="[default: the one that `predict` uses]")
@click.option(
    "--rows",
    type=click.IntRange(min=1),
    metavar="N",
    help="Learn from the newest N rows.  [default: all]",
)
@state_dir_option
def learn(file: str | None, name: str | None, rows: int | None, state_dir: Path | None) -> None:
    """Take FILE's rows, or the data set that trained it here, as an anomaly model's normal ones.

    They replace the device's baseline. Applications take it up by themselves.
    """
    import tempfile

    from msgspec.structs import replace

    from edgefed_agent.data_sets import DataSets
    from edgefed_agent.holdings import Holdings
    from edgefed_agent.home import state_folder
    from edgefed_agent.state import AgentState, KeptModel
    from edgefed_common.data import DataSource
    from edgefed_common.messages import Published
    from edgefed_common.tasks.anomaly import baseline_of

    state = AgentState(state_folder(state_dir))
    name = name or state.usual_name()
    model: KeptModel | Published = state.published.read(name) if name else state.model()
    if not model.schema.detector:
        raise InputError(f"a baseline is for anomaly models, and this is for {model.schema.task}")
    then = Holdings(state).trained_on(model.tflite)
    data = DataSets(state).find(then.dataset if then else None)
    options = replace(data.options, label=None, label_from=None, label_pattern=None)
    options = replace(options, max_rows=rows or options.max_rows)
    with tempfile.TemporaryDirectory(dir=state.folder, prefix="trial-") as cache:
        source = DataSource(file or data.path, options, Path(cache), task="anomaly")
        table = source.snapshot("learn")
        baseline = baseline_of(model.tflite, model.schema, table.rows(model.schema))
    (state.published.baseline(name) if name else state.baseline).write(baseline)
    click.echo(f"Learnt the baseline of {name or 'the last model'} from {len(table):,} rows.")
