"""Two of ten clients send their updates reversed and ten times as large."""

import pytest

from edgefed_common.data import read_table
from edgefed_common.messages import TrainReply
from edgefed_common.tensors import Tensor
from tests.training.harness import Harness, changing


def reversed_and_magnified(reply):
    return {"update": Tensor.of(-10 * reply.update["update"].array())}


@pytest.mark.parametrize(
    ("strategy", "suspects", "survives"),
    [
        ("median", "keep", True),
        ("trimmed-mean", "keep", True),
        ("fedavg", "keep", False),
        ("fedavg", "leave-out", True),
    ],
)
@pytest.mark.slow
def test_only_a_plain_average_of_all_falls_below_91_percent(
    shared_data, tmp_path, strategy, suspects, survives
):
    beans = read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")
    tamper = changing(TrainReply, {"client-3", "client-7"}, update=reversed_and_magnified)
    harness = Harness(beans, tmp_path, clients=10, tamper=tamper)
    summary = harness.run(strategy=strategy, suspects=suspects, rounds=50, early_stop_window=5)
    print(f"{strategy}, {suspects}: {summary.test_accuracy['float32']:.2%}, {summary.status}")
    assert (summary.test_accuracy["float32"] > 0.91) == survives
