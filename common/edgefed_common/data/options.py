"""What a user can say about how a file is to be read."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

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
    label_from: Literal["file", "folder"] | None = None
    """What names each file's class, where no column does."""
    label_pattern: str | None = None
    """A regular expression that finds the class in that name. Alone, it means the file's name."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.holdout not in (None, "random", "blocks", "tail"):
            raise InputError(f"holdout cannot be {self.holdout!r}: choose random, blocks or tail")
        if not 0 <= self.holdout_share < 1:
            raise InputError("holdout_share must be at least 0 and below 1")
        if self.max_rows is not None and self.max_rows < 1:
            raise InputError("max_rows must be at least 1")
        if self.label and self.class_source:
            raise InputError("give --label for a column, or --label-from for names, but not both")
        try:
            re.compile(self.label_pattern or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise InputError(f"--label-pattern is no regular expression: {error}") from None
        try:
            "a".encode(self.encoding or "ascii")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {self.encoding!r} is unknown; give a name such as cp1251 or shift_jis"
            ) from None

    @property
    def class_source(self) -> Literal["file", "folder"] | None:
        return self.label_from or ("file" if self.label_pattern else None)


DEFAULT_OPTIONS = DataOptions()


def take_options(values: dict[str, Any]) -> DataOptions:
    """Move the data options out of a function's keyword arguments. None is the default."""
    given = {}
    for field in msgspec.structs.fields(DataOptions):
        value = values.pop(field.name, None)
        if isinstance(value, re.Pattern):
            value = value.pattern
        elif field.default == () and value is not None:
            several = isinstance(value, Iterable) and not isinstance(value, str)
            value = list(map(_plain, value if several else [value]))
        if value is not None:
            given[field.name] = _plain(value)
    try:
        return msgspec.convert(given, DataOptions)
    except msgspec.ValidationError as error:
        raise InputError(f"a data option is wrong: {error}".replace("$.", "")) from None


def _plain(value: Any) -> Any:
    """NumPy's numbers and strings as Python's."""
    return value.item() if getattr(value, "shape", None) == () else value
