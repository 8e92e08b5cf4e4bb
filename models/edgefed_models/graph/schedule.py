"""Putting a plan's operations in the order in which they are to run.

LiteRT runs operators in the order of the file, and reuses a tensor's memory after its last use. So
the order decides what stays in the cache, and how much memory a step takes.

Work on the whole batch, such as batch normalisation's statistics, has to wait for every tile, and
so divides a step into stages. Within a stage, each tile is taken as far as it can go before the
next begins. What a later stage needs has left the cache by then, so a tensor that is cheap to make,
such as a convolution's patches, is made again there instead of being kept.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgefed_models.graph.symbol import Symbol, ancestors, apply, constant, resized
from edgefed_models.graph.tiles import Span

_COPIES = ("RESHAPE", "SLICE", "PAD", "CONCATENATION", "TRANSPOSE", "RELU", "RELU6")
_ARITHMETIC = ("ADD", "SUB", "MUL")
_MOST_ZEROS = 16_384


class _Turn(NamedTuple):
    stage: int
    tile: float
    """Work on the whole batch comes first."""
    changes: int = 0
    """How often the tiles' size has changed on the way here."""
    start: int = 0


def scheduled(outputs: Mapping[str, Symbol], batch_size: int) -> dict[str, Symbol]:
    """The same outputs, from operations that are numbered in the order in which to run them."""
    plain, spans = _plain(outputs, (0, batch_size))
    schedule = _Schedule(spans, (0, batch_size))
    return {name: schedule.kept[tensor] for name, tensor in plain.items()}


def _plain(
    outputs: Mapping[str, Symbol], whole: Span
) -> tuple[dict[str, Symbol], dict[Symbol, Span]]:
    """The outputs without marks, and for each tensor, after its inputs, the rows that it is for."""
    plain: dict[Symbol, Symbol] = {}
    spans: dict[Symbol, Span] = {}
    found: dict[Symbol, Span] = {}
    for tensor in ancestors(outputs.values()):
        inherited = _common([spans[source] for source in tensor.inputs] or [whole])
        span = spans[tensor] = tensor.options["after"] if tensor.op == "tile" else inherited
        inputs = [plain[source] for source in tensor.inputs]
        if tensor.op in ("tile", "ruled", "apart"):
            result = inputs[0]
            if result.op == "SLICE":
                found[result] = _common([found[result], span])
        elif tensor.op == "RESHAPE":
            result = inputs[0].reshape(*tensor.shape)
        else:
            result = apply(tensor.op, inputs, tensor.shape, **tensor.options) if inputs else tensor
        plain[tensor] = result
        found.setdefault(result, span)
    results = {name: plain[tensor] for name, tensor in outputs.items()}
    needed = set(ancestors(results.values()))
    return results, {tensor: span for tensor, span in found.items() if tensor in needed}


def _common(spans: list[Span]) -> Span:
    """The rows that all of them have, or else the rows that any has."""
    starts, stops = zip(*spans, strict=True)
    return (max(starts), min(stops)) if max(starts) < min(stops) else (min(starts), max(stops))


class _Schedule:
    def __init__(self, spans: dict[Symbol, Span], whole: Span) -> None:
        self._spans, self._whole = spans, whole
        self._uses = Counter(source for tensor in spans for source in set(tensor.inputs))
        self._turns: dict[Symbol, _Turn] = {}
        self._origins: dict[Symbol, Symbol] = {}
        """For each tensor that is made wherever it is needed, the kept one that it is made from."""
        sums: dict[Symbol, list[Symbol]] = defaultdict(list)
        for tensor in spans:
            self._turns[tensor] = self._turn(tensor)
            if origin := self._origin(tensor):
                self._origins[tensor] = origin
            for term in tensor.inputs if tensor.op == "total" else ():
                sums[term].append(tensor)

        self.kept: dict[Symbol, Symbol] = {}
        self._remade: dict[tuple[Symbol, int], Symbol] = {}
        self._so_far: dict[Symbol, Symbol] = {}
        for tensor in sorted(spans, key=self._turns.__getitem__):
            if tensor not in self._origins:
                self.kept[tensor] = self._made(tensor, self._turns[tensor].stage)
                for total in sums[tensor]:
                    self._add(total, self.kept[tensor])

    def _turn(self, tensor: Symbol) -> _Turn:
        """As early as its inputs allow."""
        span = self._spans[tensor]
        before = [(self._turns[source], self._spans[source] != span) for source in tensor.inputs]
        if span == self._whole:
            return _Turn(max((t.stage + differs for t, differs in before), default=0), -math.inf)
        stage = max(turn.stage for turn, _ in before)
        # Every other stage goes backwards, to start with the tiles that are still in the cache.
        own, start = (-span[0], -span[1]) if stage % 2 else (span[1], span[0])
        earliest = (t._replace(changes=t.changes + differs, start=start) for t, differs in before)
        return max(_Turn(stage, own, 0, start), *earliest)

    def _origin(self, tensor: Symbol) -> Symbol | None:
        """The large tensor that this is made from, if making it again beats keeping it."""
        if self._spans[tensor] == self._whole or tensor.op not in (*_COPIES, *_ARITHMETIC):
            return None
        sources = {source for source in tensor.inputs if not source.is_constant}
        if tensor.op in _ARITHMETIC:
            largest = max(source.size for source in sources)
            sources = {source for source in sources if source.size == largest}
            if len(sources) > 1:
                return None
        origin, *others = {self._origins.get(source, source) for source in sources}
        if others:
            return tensor  # Its parts are often kept anyway, as in a DenseNet.
        takes_its_place = (
            origin in sources
            and self._uses[origin] == 1
            and tensor.size <= origin.size
            and self._spans[origin] != self._whole
        )
        return None if takes_its_place else origin

    def _needed(self, tensor: Symbol, stage: int) -> Symbol:
        if tensor not in self._origins:
            return self.kept[tensor]
        if (tensor, stage) not in self._remade:
            self._remade[tensor, stage] = self._made(tensor, stage)
        return self._remade[tensor, stage]

    def _made(self, tensor: Symbol, stage: int) -> Symbol:
        if not tensor.inputs:
            return tensor
        if tensor.op == "total":
            for term in tensor.inputs:
                if term in self._origins:
                    self._add(tensor, self._needed(term, stage))
            return self._so_far.pop(tensor)
        inputs = [self._needed(source, stage) for source in tensor.inputs]
        if tensor.op == "kept":
            return inputs[0]
        if tensor.op == "PAD" and "axis" in tensor.options:
            return _padded(inputs[0], **tensor.options)
        return Symbol(tensor.op, inputs, tensor.shape, **tensor.options)

    def _add(self, total: Symbol, term: Symbol) -> None:
        """A sum takes in each term as soon as there is one, in whatever order they come."""
        so_far = self._so_far.get(total)
        self._so_far[total] = Symbol("ADD", [so_far, term], total.shape) if so_far else term


def _padded(x: Symbol, axis: int, before: int, after: int) -> Symbol:
    """XNNPACK pads slowly, one innermost row at a time, so zeros are joined on where few do."""
    shape, inner = resized(x.shape, axis, before + x.shape[axis] + after), x.shape[axis + 1 :]
    if math.prod(shape) - x.size <= _MOST_ZEROS:
        zeros = [constant(np.zeros(resized(shape, axis, count))) for count in (before, after)]
        parts = [part for part in (zeros[0], x, zeros[1]) if part.size]
        return Symbol("CONCATENATION", parts, shape, axis=axis)
    outer, run = math.prod(shape[:axis]), math.prod(inner)
    rows = Symbol("RESHAPE", [x], (outer, x.size // outer))
    margins = {"before": before * run, "after": after * run}
    padded = Symbol("PAD", [rows], (outer, shape[axis] * run), axis=1, **margins)
    return Symbol("RESHAPE", [padded], shape)
