"""The workload that ships with the agent. `python -m tests.models.test_workload` rewrites it."""

import pytest

from edgefed_agent.trial import BUILT_IN_WORKLOAD
from edgefed_common.plan import Plan
from edgefed_common.workload import Workload
from tests.models.workbench import Built, toolchain

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]


def compiled_now():
    compiled = Built("bean-cnn", (16,), 7).compiled
    phases = toolchain.compile_phases(compiled)
    return Workload("bean-cnn", compiled.plan, phases, compiled.keras, compiled.weights)


def test_the_agents_workload_is_what_the_compiler_makes():
    shipped, fresh = Workload.read(BUILT_IN_WORKLOAD), compiled_now()
    assert Plan.from_bytes(shipped.plan) == Plan.from_bytes(fresh.plan)
    assert (shipped.phases, shipped.weights) == (fresh.phases, fresh.weights)


if __name__ == "__main__":
    BUILT_IN_WORKLOAD.write_bytes(compiled_now().to_bytes())
