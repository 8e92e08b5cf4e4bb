"""Two of ten clients send their updates reversed and ten times as large."""

import pytest

from edgefed_common.data import read_table
from edgefed_common.messages import TrainReply
from edgefed_common.tensors import Tensor
from tests.training.harness import Harness, changing


def reversed_and_magnified(reply):
    return {"update": Tensor.of(-10 * reply.update["update"].array())}


@pytest.mark.parametrize(
    ("strategy", "survives"), [("median", True), ("trimmed-mean", True), ("fedavg", False)]
)
def test_only_a_robust_strategy_stays_above_91_percent(shared_data, tmp_path, strategy, survives):
    beans = read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")
    tamper = changing(TrainReply, {"client-3", "client-7"}, update=reversed_and_magnified)
    harness = Harness(beans, tmp_path, clients=10, tamper=tamper)
    summary = harness.run(strategy=strategy, rounds=50, early_stop_window=5)
    print(f"{strategy}: {summary.test_accuracy['float32']:.2%}, {summary.status}")
    assert (summary.test_accuracy["float32"] > 0.91) == survives
