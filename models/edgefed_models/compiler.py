"""Compiling a model, its loss and its optimiser into a plan. docs/formats.md has the format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from edgefed_common.layout import TensorSpec
from edgefed_common.plan import NEXT, PHASES, Dropout, Plan
from edgefed_common.settings import Optimizer
from edgefed_models import layers
from edgefed_models.architecture import Architecture, Blueprint
from edgefed_models.graph.gradients import gradients
from edgefed_models.graph.memory import graph_bytes
from edgefed_models.graph.schedule import scheduled
from edgefed_models.graph.symbol import (
    Symbol,
    ancestors,
    concatenate,
    constant,
    placeholder,
    sign,
)
from edgefed_models.graph.writer import write
from edgefed_models.layers import tiling
from edgefed_models.losses import LOSSES
from edgefed_models.optimizers import OPTIMIZERS, Slots

# A small model's step is so short that calling it from Python shows, so it also gets a graph of
# two steps. More gain nothing, and take memory.
_CHAINED_STEPS = 2
_SMALL_STEP_VALUES = 2_000_000
_SMALL_STEP_OPERATORS = 300

# Each tile repeats the model's operators, and LiteRT keeps 3 KB for each.
_MOST_TILES = 32
_MOST_OPERATORS = 18_000
_LARGE_STEP_BYTES = 145_000_000
"""Such a step nearly fills a Pi 3, and gets only half as many operators."""

_EVALUATION_ROWS = range(4, 129)
_EVALUATION_VALUES = 75_000


def compile_plan(blueprint: Blueprint, optimizer: Optimizer, batch_size: int) -> Plan:
    architecture = blueprint.architecture
    evaluation = {} if blueprint.converted else _evaluation(architecture)
    plan = Plan(
        layout=architecture.layout,
        row_shape=architecture.input_shape,
        classes=architecture.nodes[-1].shape[0],
        loss=architecture.loss,
        optimizer=optimizer,
        batch_size=batch_size,
        evaluate=blueprint.converted or write(evaluation),
        unsupported=layers.unsupported(architecture, training=True),
    )
    if plan.unsupported:
        return plan
    single, outputs = _single_step(architecture, optimizer, batch_size, tiling.TILE_VALUES)
    graphs, tensors = {1: outputs}, ancestors(outputs.values())
    if len(tensors) < _SMALL_STEP_OPERATORS and sum(t.size for t in tensors) < _SMALL_STEP_VALUES:
        chained = _Steps(architecture, optimizer, batch_size, _CHAINED_STEPS)
        graphs[_CHAINED_STEPS] = scheduled(chained.outputs(), batch_size)
    threaded: dict[str, Symbol] = {}
    if single.most_tiles > 1:
        _, threaded = _single_step(architecture, optimizer, batch_size, tiling.THREADED_TILE_VALUES)
    training_bytes = max(sum(map(graph_bytes, graphs.values())), graph_bytes(threaded))
    return msgspec.structs.replace(
        plan,
        train={steps: write(graph) for steps, graph in graphs.items()},
        dropouts=single.dropouts,
        graph_bytes=training_bytes + graph_bytes(evaluation),
        threaded=write(threaded) if threaded else b"",
    )


def compile_phases(
    architecture: Architecture, optimizer: Optimizer, batch_size: int
) -> dict[str, bytes]:
    """One training step, cut after each phase: each graph does all that the one before it does."""
    step, _ = _single_step(architecture, optimizer, batch_size, tiling.TILE_VALUES)
    whole = step.outputs()
    cuts = [{"logits": step.logits[0]}, {"loss": whole["loss"]}]
    cuts += [{"loss": whole["loss"], "gradient": step.gradient}, whole]
    return {
        phase: write(scheduled(cut, batch_size)) for phase, cut in zip(PHASES, cuts, strict=True)
    }


def _single_step(
    architecture: Architecture, optimizer: Optimizer, batch_size: int, tile_values: int
) -> tuple["_Steps", dict[str, Symbol]]:
    """The step in as many tiles as a graph has room for, and its scheduled outputs."""
    cut = tiling.Tiling(tile_values, _MOST_TILES)
    while True:
        step = _Steps(architecture, optimizer, batch_size, 1, cut)
        outputs = scheduled(step.outputs(), batch_size)
        most = _MOST_OPERATORS // (2 if graph_bytes(outputs) > _LARGE_STEP_BYTES else 1)
        if step.most_tiles == 1 or len(ancestors(outputs.values())) <= most:
            return step, outputs
        cut = cut._replace(most_tiles=step.most_tiles // 2)


def _unpacked(flat: Symbol, specs: Sequence[TensorSpec]) -> list[Symbol]:
    tensors, start = [], 0
    for spec in specs:
        tensors.append(flat.slice(0, start, start + spec.size).reshape(*spec.shape or [1]))
        start += spec.size
    return tensors


def _packed(tensors: Sequence[Symbol]) -> Symbol:
    return concatenate([tensor.reshape(-1) for tensor in tensors], 0)


def _evaluation(architecture: Architecture) -> dict[str, Symbol]:
    weights = _unpacked(
        placeholder("weights", architecture.layout.size), architecture.layout.tensors
    )
    widest = max(math.prod(node.shape) for node in architecture.nodes)
    rows = min(max(_EVALUATION_VALUES // widest, _EVALUATION_ROWS[0]), _EVALUATION_ROWS[-1])
    x, loss = placeholder("x", rows, *architecture.input_shape), LOSSES[architecture.loss]
    outputs = loss.evaluation(loss.logits(layers.output(architecture, x, weights)))
    return scheduled(outputs, rows)


@dataclass
class _Steps:
    """A number of training steps, each starting from the weights that the one before it left."""

    architecture: Architecture
    optimizer: Optimizer
    batch_size: int
    count: int
    cut: tiling.Tiling = tiling.UNTILED

    def __post_init__(self) -> None:
        architecture, rows = self.architecture, self.batch_size * self.count
        specs = architecture.layout.tensors
        self.trained = [spec for spec in specs if spec.trainable]
        self.fixed = [spec for spec in specs if not spec.trainable]
        self.dropouts = self._find_dropouts()
        size = sum(spec.size for spec in self.trained)
        self.weights = placeholder("weights", size)
        self.state = placeholder("state", architecture.layout.size - size)
        self.slots: Slots = {}
        self.logits: list[Symbol] = []

        self.anchor = placeholder("anchor", size)
        self.mu = placeholder("proximal_mu", 1)
        learning_rate = placeholder("learning_rate", 1)
        self.rate = placeholder("mask", size) * learning_rate
        self.retained = 1.0 - learning_rate * placeholder("weight_decay", 1)

        loss = LOSSES[architecture.loss]
        width = architecture.nodes[-1].shape[0] + loss.extra_targets
        self.targets = placeholder("targets", rows, width)
        keep_size = sum(math.prod(dropout.shape) for dropout in self.dropouts)
        inputs = [
            placeholder("x", rows, *architecture.input_shape),
            self.targets,
            loss.row_weights(self.targets),
            placeholder("present", rows),
            placeholder("keep", rows, keep_size),
        ]
        for batch in zip(*(tensor.split(0, self.count) for tensor in inputs), strict=True):
            self._step(*batch)

    @property
    def most_tiles(self) -> int:
        return math.ceil(self.batch_size / min(self.cut.rows(self.architecture, self.batch_size)))

    def outputs(self) -> dict[str, Symbol]:
        # LOG_SOFTMAX is not on XNNPACK. Once, at the end, it does not split the graph.
        loss = LOSSES[self.architecture.loss].total(concatenate(self.logits, 0), self.targets)
        carried = {"weights": self.weights, **self.slots}
        if self.state.op != "input":
            carried["state"] = self.state
        return {NEXT + name: tensor for name, tensor in carried.items()} | {"loss": loss}

    def _find_dropouts(self) -> tuple[Dropout, ...]:
        layout = self.architecture.layout
        probe = layers.Training(constant([1]))
        x = placeholder("x", 1, *self.architecture.input_shape)
        layers.output(
            self.architecture, x, _unpacked(placeholder("w", layout.size), layout.tensors), probe
        )
        return tuple(probe.dropouts)

    def _step(
        self, x: Symbol, targets: Symbol, row_weights: Symbol, present: Symbol, keep: Symbol
    ) -> None:
        architecture = self.architecture
        trained, fixed = _unpacked(self.weights, self.trained), _unpacked(self.state, self.fixed)
        sources = {True: iter(trained), False: iter(fixed)}
        weights = [next(sources[spec.trainable]) for spec in architecture.layout.tensors]
        training = layers.Training(present, keep)
        loss = LOSSES[architecture.loss]
        logits = loss.logits(layers.output(architecture, x, weights, training, self.cut))
        self.logits.append(logits)

        slopes = [(logits, loss.slope(logits, targets, row_weights)), *training.slopes]
        flat = [tensor.reshape(-1) for tensor in trained]
        found = dict(zip(trained, gradients(slopes, flat), strict=True))
        for weight, variable in zip(weights, architecture.variables, strict=True):
            if weight in found and variable.l1:
                found[weight] += sign(weight.reshape(-1)) * variable.l1
            if weight in found and variable.l2:
                found[weight] += weight.reshape(-1) * (2 * variable.l2)
        self.gradient = _packed(list(found.values()))

        pulled = self.gradient + (self.weights - self.anchor) * self.mu
        fall = OPTIMIZERS[self.optimizer](pulled, self.slots)
        self.weights = self.weights * self.retained - fall * self.rate
        if training.updates:
            self.state = _packed([training.updates.get(tensor, tensor) for tensor in fixed])
