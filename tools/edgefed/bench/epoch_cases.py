"""What the epoch benchmark trains: each model on rows of its own data set's shape."""

from typing import NamedTuple

from edgefed_common.schema import Schema
from edgefed_common.settings import Optimizer, Settings


class Case(NamedTuple):
    settings: Settings
    schema: Schema
    rows: int


def _case(
    model: str, shape: tuple[int, ...], classes: int, optimizer: Optimizer, batch: int, rows: int
) -> Case:
    settings = Settings(model=model, optimizer=optimizer, batch_size=batch, learning_rate=0.001)
    features, labels = (tuple(map(str, range(count))) for count in (shape[-1], classes))
    return Case(
        settings, Schema(features, labels, (0.0,) * shape[-1], (1.0,) * shape[-1], shape), rows
    )


# 1,088 rows are one of ten clients' share of Dry Bean. The last two train as in FLEdge's Table 3.
CASES = {
    case.settings.model: case
    for case in (
        _case("bean-cnn", (16,), 7, "sgd", 32, 1088),
        _case("bean-cnn-large", (16,), 7, "sgd", 32, 1088),
        _case("femnist-cnn", (28, 28, 1), 62, "adam", 32, 1088),
        _case("blond-cnn", (192, 68), 12, "sgd", 128, 1024),
    )
}
