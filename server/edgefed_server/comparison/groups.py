"""Devices of one type, on one workload, taken together."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from edgefed_common.messages import Phase
from edgefed_common.step_cost import PHASES, StepCost
from edgefed_common.wording import plural
from edgefed_server import measured


@dataclass(frozen=True)
class Group:
    """Means over the devices that measured each figure."""

    device_type: str
    devices: int
    phase_ms: dict[Phase, float]
    minibatch_ms: float
    ram_mb: float
    samples_per_second_per_watt: float | None
    energy_estimated: bool


def by_workload(costs: Iterable[StepCost]) -> dict[str, list[Group]]:
    """Smaller models first. A device type is a board with an engine and a number of threads."""
    members: dict[str, dict[str, list[StepCost]]] = defaultdict(lambda: defaultdict(list))
    for cost in sorted(costs, key=lambda c: (c.parameters, c.board, c.engine, c.threads)):
        workload = (
            f"{cost.model}: {cost.parameters:,} weights, {cost.optimizer}, "
            f"batches of {cost.batch_size}"
        )
        threads = plural(cost.threads, "thread")
        members[workload][f"{cost.board}, {cost.engine}, {threads}"].append(cost)
    return {
        workload: [_group(name, alike) for name, alike in types.items()]
        for workload, types in members.items()
    }


def _group(device_type: str, costs: list[StepCost]) -> Group:
    # An estimate never dilutes a measurement.
    powered = [cost for cost in costs if cost.watts is not None]
    metered = [cost for cost in powered if not cost.energy_estimated]
    phases = {phase: measured.mean(cost.phase_ms(phase) for cost in costs) for phase in PHASES}
    return Group(
        device_type=device_type,
        devices=len(costs),
        phase_ms={phase: ms for phase, ms in phases.items() if ms is not None},
        minibatch_ms=fmean(cost.minibatch_ms for cost in costs),
        ram_mb=fmean(cost.ram_mb for cost in costs),
        samples_per_second_per_watt=measured.mean(
            cost.samples_per_second_per_watt for cost in metered or powered
        ),
        energy_estimated=bool(powered) and not metered,
    )
