"""What a layer is given when it is turned into operators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgefed_common.plan import Dropout
from edgefed_models.architecture import Node
from edgefed_models.graph.symbol import Symbol, sign
from edgefed_models.layers.options import refused_option


class UnsupportedError(Exception):
    """The layer, or the setting that the message names, has no form in builtin operators."""


@dataclass
class Training:
    """What layers need and leave behind in one training step."""

    present: Symbol
    """1 for each real row of the batch, and 0 for each that pads it."""
    keep: Symbol | None = None
    """The batch's dropout masks side by side, as `dropouts` lists them."""
    dropouts: list[Dropout] = field(default_factory=list)
    updates: dict[Symbol, Symbol] = field(default_factory=dict)
    """New values for tensors that are not trained by gradient."""
    slopes: list[tuple[Symbol, Symbol]] = field(default_factory=list)
    """Each output that has a penalty, with that penalty's gradient for it."""


@dataclass
class Call:
    node: Node
    config: dict[str, Any]
    inputs: list[Symbol]
    weights: list[Symbol]
    training: Training | None

    @property
    def x(self) -> Symbol:
        return self.inputs[0]

    def check_options(self, honoured: str) -> None:
        if option := refused_option(self.config, honoured.split(), bool(self.training)):
            raise UnsupportedError(option)

    def require_last_axis(self) -> None:
        if self.config["axis"] not in (-1, [-1], len(self.x.shape) - 1, [len(self.x.shape) - 1]):
            raise UnsupportedError(f"axis={self.config['axis']}")

    def penalize_activity(self, output: Symbol) -> None:
        if regularizer := self.config.get("activity_regularizer"):
            self.penalize(output, regularizer["config"])

    def penalize(self, output: Symbol, penalty: Mapping[str, float]) -> None:
        """Add `l1 · |output| + l2 · output²`, summed over a row, to the loss of the mean row."""
        if not self.training:
            return
        present = self.training.present.reshape(-1, 1)
        share, rows = present / present.sum(0), output.reshape(present.size, -1)
        if l1 := penalty.get("l1"):
            self.training.slopes.append((rows, sign(rows) * (share * l1)))
        if l2 := penalty.get("l2"):
            self.training.slopes.append((rows, rows * (share * (2 * l2))))


class Lowering(NamedTuple):
    """How one kind of layer becomes operators."""

    function: Callable[[Call], Symbol]
    honoured: str = ""
    """The options that the function follows, or that the shapes of its tensors already show."""

    def __call__(self, call: Call) -> Symbol:
        call.check_options(self.honoured)
        output = self.function(call)
        call.penalize_activity(output)
        return output
