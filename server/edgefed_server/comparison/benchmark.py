"""Having every device that is online run the benchmark."""

from pathlib import Path

import msgspec
import numpy as np

from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.settings import Settings
from edgefed_common.step_cost import step_cost
from edgefed_common.wording import listed, printable
from edgefed_common.workload import Workload
from edgefed_server.comparison.folder import ComparisonFolder
from edgefed_server.events import LeftOut, Notice
from edgefed_server.training import Host, prepare

_TRAINING_S = 5.0


def compare_fleet(host: Host, settings: Settings, out: Path, seconds: float = _TRAINING_S) -> None:
    """The survey and the plan are a training session's, but no update leaves a device."""
    if settings.private:
        raise InputError("a comparison trains no model, so the privacy settings do not apply")
    folder = ComparisonFolder(out)
    folder.check_usable()
    cohort = prepare(host, settings, DataOptions())
    compiled, plan = cohort.setup.compiled, cohort.plan
    workload = Workload(
        model=Path(settings.model).stem,
        plan=compiled.plan,
        phases=host.toolchain.compile_phases(compiled),
        keras=compiled.keras,
        weights=compiled.weights,
    )
    host.tell(Notice(f"timing {workload.model} on {listed(sorted(cohort.members))}"))
    answers = cohort.bench(np.frombuffer(compiled.weights, "<f4"), workload.phases, seconds)
    costs = answers.screened(
        lambda name, reply: step_cost(
            name, workload.model, plan, msgspec.structs.replace(reply, board=printable(reply.board))
        )
    )
    if costs.failed:
        host.tell(LeftOut(costs.failed))
    if not costs.good:
        raise EdgefedError("no device finished the benchmark, so there is nothing to compare")
    folder.add(workload, list(costs.good.values()))
