"""What a layer is given when it is turned into operators."""

from dataclasses import dataclass, field
from typing import Any

from edgefed_common.plan import Dropout
from edgefed_models.architecture import Node
from edgefed_models.graph.symbol import Symbol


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

    def require(self, **settings: Any) -> None:
        """Refuse the layer unless each of these settings, where it has it, has the given value."""
        for key, value in settings.items():
            given = self.config.get(key, value)
            if given != value:
                raise UnsupportedError(key if isinstance(given, dict) else f"{key}={given}")

    def require_last_axis(self) -> None:
        if self.config["axis"] not in (-1, [-1], len(self.x.shape) - 1, [len(self.x.shape) - 1]):
            raise UnsupportedError(f"axis={self.config['axis']}")
