"""A batch as tiles of a few rows each, so that an operator's data stays in the cache."""

from dataclasses import dataclass

from edgefed_models.graph.symbol import Symbol, apply, concatenate

Span = tuple[int, int]
"""A tile's first row, and the row after its last."""


def spans_of(batch_size: int, rows: int) -> list[Span]:
    return [(start, min(start + rows, batch_size)) for start in range(0, batch_size, rows)]


def marked(x: Symbol, before: Span, after: Span) -> Symbol:
    """The same values. The mark tells the schedule that work passes from one tile to another."""
    return x if before == after else apply("tile", [x], x.shape, before=before, after=after)


@dataclass(frozen=True)
class Tiles:
    parts: dict[Span, Symbol]

    @classmethod
    def of(cls, batch: Symbol) -> "Tiles":
        return cls({(0, batch.shape[0]): batch})

    @property
    def rows(self) -> int:
        """Of each tile but the last, which may have fewer."""
        return next(iter(self.parts))[1]

    @property
    def whole(self) -> Symbol:
        return self.at((0, next(reversed(self.parts))[1]))

    def at(self, span: Span) -> Symbol:
        """These rows, cut out of the tiles that have them."""
        pieces = []
        for (start, stop), part in self.parts.items():
            first, last = max(start, span[0]), min(stop, span[1])
            if first < last:
                piece = part.slice(0, first - start, last - start)
                pieces.append(marked(piece, (start, stop), span))
        return concatenate(pieces, 0)
