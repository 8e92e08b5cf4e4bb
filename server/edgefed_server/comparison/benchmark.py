"""Having every device that is online run the benchmark."""

from pathlib import Path

import msgspec
import numpy as np

from edgefed_common import messages
from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.packing import pack_weights
from edgefed_common.plan import Plan
from edgefed_common.settings import Settings
from edgefed_common.step_cost import step_cost
from edgefed_common.wording import listed, printable
from edgefed_common.workload import Workload
from edgefed_server.comparison.folder import ComparisonFolder
from edgefed_server.events import LeftOut, Notice
from edgefed_server.training.asking import ask
from edgefed_server.training.host import Host
from edgefed_server.training.preparing import prepare

_TRAINING_S = 5.0


def compare_fleet(host: Host, settings: Settings, out: Path, seconds: float = _TRAINING_S) -> None:
    """The survey and the plan are a training session's, but no update leaves a device."""
    if settings.private:
        raise InputError("a comparison trains no model, so the privacy settings do not apply")
    folder = ComparisonFolder(out)
    folder.check_usable()
    setup, roll = prepare(host, settings, DataOptions())
    compiled, plan = setup.compiled, Plan.from_bytes(setup.compiled.plan)
    workload = Workload(
        model=Path(settings.model).stem,
        plan=compiled.plan,
        phases=host.toolchain.compile_phases(compiled),
        keras=compiled.keras,
        weights=compiled.weights,
    )
    schema = msgspec.msgpack.encode(setup.schema)
    request = messages.BenchRequest(
        version=messages.VERSION,
        session=setup.session,
        dataset=settings.dataset,
        schema=messages.digest(schema),
        plan=messages.digest(compiled.plan),
        keras=messages.digest(compiled.keras),
        weights=pack_weights(
            np.frombuffer(compiled.weights, "<f4"), plan.layout, pruned=False, clustered=False
        ),
        phases=workload.phases,
        seconds=seconds,
    )
    names = sorted(roll.members)
    host.tell(Notice(f"timing {workload.model} on {listed(names)}"))
    attachments = [schema, compiled.plan, compiled.keras]
    timeout_s = settings.round_timeout_s
    answers = ask(
        host.grid, roll.nodes(names), request, messages.BenchReply, attachments, timeout_s
    )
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
