"""Agents still remember the secure sums that they helped to unmask under each release."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from edgefed_agent.meters import Meter
from edgefed_agent.secure_sums import SecureSums
from edgefed_common import messages
from edgefed_common.engine import Instructions
from edgefed_common.secure.summands import Updates
from edgefed_common.tensors import Tensor
from edgefed_server.training.secure_sum import secure_sum
from edgefed_server.training.transport import Answers

CHANGES = {"north": 1.0, "east": 2.0, "south": 3.0, "west": 6.0}


def own_answer(name, request):
    if isinstance(request, messages.SurveyRequest):
        return messages.SurveyReply(name, "litert", None)
    update = {"update": Tensor.of(np.float32([CHANGES[name]]))}
    return messages.TrainReply(update, 10, 1.0, messages.Usage(0, 0, 0))


def one_round(folder, names):
    agents = {name: SecureSums(folder / f"{name}.sqlite") for name in names}

    def ask(requests):
        steps = {
            n: agents[n].answer(r, partial(own_answer, n), Meter()) for n, r in requests.items()
        }
        return Answers(good=steps)

    model = {"schema": "", "plan": "", "keras": "", "weights": {}}
    request = messages.TrainRequest(
        version=messages.VERSION, session="sample", instructions=Instructions(1, 0.1, 0), **model
    )
    return secure_sum(ask, names, request, Updates(1, b"", 10, 10))


@pytest.mark.parametrize(
    "sample", sorted(Path(__file__).parent.glob("*/sums")), ids=lambda path: path.parent.name
)
def test_a_round_is_summed_again_only_by_the_same_devices(sample, tmp_path):
    records = shutil.copytree(sample, tmp_path / "sums")
    fewer = one_round(records, [*CHANGES][:3])
    assert fewer.repeats and fewer.total is None
    assert one_round(records, [*CHANGES]).total.change == pytest.approx([3])
