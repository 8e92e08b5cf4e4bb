"""A benchmark's result as people read it, the same on a device and on the server."""

from typing import get_args

import msgspec

from edgefed_common.messages import BenchReply, EngineName, Phase
from edgefed_common.plan import Plan

PHASES: tuple[Phase, ...] = get_args(Phase)


class StepCost(msgspec.Struct, frozen=True):
    """Times are for one minibatch. None was not measured."""

    device: str
    board: str
    engine: EngineName
    threads: int
    model: str
    parameters: int
    optimizer: str
    batch_size: int
    data_ms: float | None
    forward_ms: float | None
    loss_ms: float | None
    backward_ms: float | None
    optimizer_ms: float | None
    minibatch_ms: float
    """Measured in real training. It is not the sum of the phases."""
    minibatch_cpu_ms: float
    """Well below `minibatch_ms` on a device that was busy with something else."""
    samples_per_second: float
    ram_mb: float
    watts: float | None
    minibatch_joules: float | None
    samples_per_second_per_watt: float | None
    energy_estimated: bool
    temperature_c: float | None

    def phase_ms(self, phase: Phase) -> float | None:
        value: float | None = getattr(self, f"{phase}_ms")
        return value


def step_cost(device: str, model: str, plan: Plan, reply: BenchReply) -> StepCost:
    """Raises ValueError for a reply that cannot be true."""
    usage, batches = reply.usage, reply.samples / plan.batch_size
    if usage.seconds < 1e-6:
        raise ValueError("it claims to have trained in no time")
    # A counter that stands still, as in a virtual machine, has measured nothing.
    joules = usage.energy_joules if (usage.energy_joules or 0) > 1e-9 else None
    ms = {phase: 1000 * seconds for phase, seconds in reply.phase_seconds.items()}
    return StepCost(
        device=device,
        board=reply.board,
        engine=reply.engine,
        threads=reply.threads,
        model=model,
        parameters=plan.layout.size,
        optimizer=plan.optimizer,
        batch_size=plan.batch_size,
        data_ms=ms.get("data"),
        forward_ms=ms.get("forward"),
        loss_ms=ms.get("loss"),
        backward_ms=ms.get("backward"),
        optimizer_ms=ms.get("optimizer"),
        minibatch_ms=1000 * usage.seconds / batches,
        minibatch_cpu_ms=1000 * usage.cpu_seconds / batches,
        samples_per_second=reply.samples / usage.seconds,
        ram_mb=usage.ram_mb,
        watts=joules and joules / usage.seconds,
        minibatch_joules=joules and joules / batches,
        samples_per_second_per_watt=joules and reply.samples / joules,
        energy_estimated=usage.energy_estimated and joules is not None,
        temperature_c=usage.temperature_c,
    )
