"""Words about a user's data, in two forms: one for the device, and one that may leave it."""

from dataclasses import dataclass

from edgefed_common.errors import InputError


@dataclass(frozen=True)
class Remark:
    """It is joined to plain text with +. It has no `str`, since each use must choose a form."""

    full: str = ""
    unquoted: str = ""
    """Without anything that was copied from a cell."""

    def __add__(self, other: "Remark | str") -> "Remark":
        other = remark_of(other)
        return Remark(self.full + other.full, self.unquoted + other.unquoted)

    def __radd__(self, other: str) -> "Remark":
        return remark_of(other) + self


class QuotingError(InputError):
    """Wrong input, whose message quotes the data."""

    def __init__(self, remark: Remark) -> None:
        super().__init__(remark.full)
        self.remark = remark

    def __reduce__(self) -> tuple[type, tuple[Remark]]:
        return type(self), (self.remark,)


class QuantityError(QuotingError):
    """The label was read as classes, and is a quantity."""


def private(text: str, instead: str = "") -> Remark:
    """Text that holds a cell, or may: a library's message, or a header that may be a row."""
    return Remark(text, instead)


def remark_of(said: Remark | Exception | str) -> Remark:
    if isinstance(said, QuotingError):
        return said.remark
    return said if isinstance(said, Remark) else Remark(str(said), str(said))
