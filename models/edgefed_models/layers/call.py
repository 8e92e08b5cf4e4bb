"""What a layer is given when it is turned into operators."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edgefed_common.plan import Dropout
from edgefed_models.architecture import Node
from edgefed_models.graph.symbol import Symbol, sign
from edgefed_models.graph.tiles import Span, Tiles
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
    """A layer's work on one tile of the batch."""

    node: Node
    config: dict[str, Any]
    inputs: list[Symbol]
    weights: list[Symbol]
    training: Training | None
    span: Span
    tiles: int = 1
    passes_gradient: bool = False
    """Whether a layer before this one is trained."""

    @property
    def x(self) -> Symbol:
        return self.inputs[0]

    def own_rows(self, batch: Symbol) -> Symbol:
        return Tiles.of(batch).at(self.span)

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
        share = self.own_rows(present / present.sum(0))
        rows = output.reshape(share.size, -1)
        if l1 := penalty.get("l1"):
            self.training.slopes.append((rows, sign(rows) * (share * l1)))
        if l2 := penalty.get("l2"):
            self.training.slopes.append((rows, rows * (share * (2 * l2))))


class Lowering(NamedTuple):
    """How one kind of layer becomes operators."""

    function: Callable[[Call], Symbol]
    honoured: str = ""
    """The options that the function follows, or that the shapes of its tensors already show."""
    across_tiles: Callable[[list[Call]], list[Symbol] | None] = lambda calls: None
    """For a layer that mixes the rows of a batch: all tiles' results, if this call of it does."""

    def __call__(self, calls: list[Call]) -> list[Symbol]:
        calls[0].check_options(self.honoured)
        outputs = self.across_tiles(calls) or [self.function(call) for call in calls]
        for call, output in zip(calls, outputs, strict=True):
            call.penalize_activity(output)
        return outputs
