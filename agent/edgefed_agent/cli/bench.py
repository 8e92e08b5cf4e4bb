"""`edgefed-agent bench`."""

import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgefed_agent.cli.flags import state_dir_option, work_flags
from edgefed_common.commands import echo_json, json_option

if TYPE_CHECKING:
    from edgefed_common.step_cost import StepCost


@click.command()
@click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False
)
@click.option(
    "--seconds",
    type=click.IntRange(1, 600),
    default=5,
    show_default=True,
    help="How long to train. A smart plug may need 60 to give a fair mean.",
)
@work_flags("engine", "threads", "power")
@json_option
@state_dir_option
def bench(
    file: Path | None, seconds: int, work: dict[str, Any], as_json: bool, state_dir: Path | None
) -> None:
    """Time a minibatch, phase by phase, with its memory and energy.

    FILE is a workload that `edgefed server compare` wrote, and bean-cnn by default. The rows are
    generated, so this needs neither a fleet nor data.
    """
    import msgspec

    from edgefed_agent.bench import GeneratedRows, measure
    from edgefed_agent.config import Config, DataSet, check_engine
    from edgefed_agent.engines import Engines
    from edgefed_agent.home import state_folder
    from edgefed_agent.meters import device_meter
    from edgefed_agent.meters.temperature import Thermometer
    from edgefed_agent.state import AgentState
    from edgefed_agent.trial import BUILT_IN_WORKLOAD
    from edgefed_common.data import DataOptions
    from edgefed_common.plan import Plan
    from edgefed_common.step_cost import step_cost
    from edgefed_common.workload import Workload

    state = AgentState(state_folder(state_dir))
    name, config = platform.node(), Config(data=DataSet("", DataOptions()))
    if state.joined_file.exists():
        joined = state.joined()
        name, config = joined.membership.name, joined.config
    config = msgspec.structs.replace(config, **work)
    check_engine(config)
    workload = Workload.read(file or BUILT_IN_WORKLOAD)
    plan = Plan.from_bytes(workload.plan)
    engines = Engines(config.engine, config.threads)
    meter = device_meter(config.power, Thermometer())
    reply = measure(workload, GeneratedRows(plan), engines, meter, seconds)
    cost = step_cost(name, workload.model, plan, reply)
    if as_json:
        echo_json(cost)
    else:
        click.echo(_text(cost))


def _text(cost: "StepCost") -> str:
    from edgefed_common.step_cost import PHASES

    lines = [
        f"{cost.model} ({cost.parameters:,} weights, {cost.optimizer}, batches of "
        f"{cost.batch_size}) on {cost.board}: {cost.engine}, threads {cost.threads}",
        *(
            f"  {phase:<12}{ms:10.3f} ms"
            for phase in PHASES
            if (ms := cost.phase_ms(phase)) is not None
        ),
        f"a minibatch   {cost.minibatch_ms:10.3f} ms in real training, "
        f"{cost.samples_per_second:,.0f} samples/s",
        f"CPU time      {cost.minibatch_cpu_ms:10.3f} ms a minibatch",
        f"memory        {cost.ram_mb:10.0f} MB",
    ]
    if cost.watts is None:
        return "\n".join([*lines, "energy        not measured; see --power"])
    energy = (
        f"energy        {cost.watts:10.2f} W, {cost.minibatch_joules:.3g} J a minibatch, "
        f"{cost.samples_per_second_per_watt:,.1f} samples/s/W"
    )
    return "\n".join([*lines, energy + " (an estimate)" * cost.energy_estimated])
