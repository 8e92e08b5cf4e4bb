"""What a user can say about how a file is to be read."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from edgefed_common.errors import InputError

Holdout = Literal["random", "blocks", "tail"]


class DataOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    label: str | None = None
    drop: tuple[str, ...] = ()
    holdout: Holdout | None = None
    """None is blocks for rows with timestamps, and random for others."""
    holdout_share: Annotated[float, Meta(ge=0, lt=1)] = 0.1
    max_rows: Annotated[int, Meta(ge=1)] | None = None
    decimal: Literal["point", "comma"] | None = None
    """None lets the file's own numbers decide."""

    def __post_init__(self) -> None:
        if self.holdout not in (None, "random", "blocks", "tail"):
            raise InputError(f"holdout cannot be {self.holdout!r}: choose random, blocks or tail")
        if not 0 <= self.holdout_share < 1:
            raise InputError("holdout_share must be at least 0 and below 1")
        if self.max_rows is not None and self.max_rows < 1:
            raise InputError("max_rows must be at least 1")


DEFAULT_OPTIONS = DataOptions()
