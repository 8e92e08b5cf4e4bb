"""What a front end is: the part of a schema that says how samples become a model's input."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Features = Literal["raw", "summary", "mel"]

MAX_WINDOW = 1 << 16
MAX_SMOOTH = 32

WindowRows = Annotated[int, Meta(ge=2, le=MAX_WINDOW)]
StrideRows = Annotated[int, Meta(ge=1, le=1 << 24)]
SmoothWindows = Annotated[int, Meta(ge=1, le=MAX_SMOOTH)]


class Windowing(msgspec.Struct, frozen=True):
    """How a series is cut: `window` rows at a time, starting every `stride` rows."""

    window: WindowRows
    stride: StrideRows


class FrontEnd(Windowing, frozen=True):
    features: Features
    sample_rate: Annotated[float, Meta(ge=0, le=1e12)] = 0.0
    """In Hz, or 0 if no device knew it."""
    sound: bool = False
    """It learnt from WAV files, of which one that is shorter than a window ends in silence."""
    smooth: SmoothWindows = 1
    """An answer is the mean of the outputs for this many of a series' latest windows."""
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """The features' own scaling, along the last axis of the model's input. Raw ones have none."""

    @property
    def windowing(self) -> Windowing:
        return Windowing(self.window, self.stride)

    def input_shape(self, channels: int) -> tuple[int, ...]:
        from edgefed_common.front_end import mel, summary  # --help should not wait for NumPy.

        if self.features == "summary":
            return (summary.feature_count(self.window, channels),)
        if self.features == "mel":
            return mel.frame_count(self.window, self.sample_rate), mel.BANDS * channels
        return self.window, channels


def same_rate(rate: float, other: float, sound: bool, doubt: float = 0.0) -> bool:
    """A sensor's clock may be some percent off its nominal rate. An unknown rate fits any.

    `doubt` is the share by which a measured rate may be wrong besides.
    """
    tolerance = (0.01 if sound else 0.1) + doubt
    return not (rate and other) or max(rate, other) <= min(rate, other) * (1 + tolerance)


def rate_text(rate: float) -> str:
    return f"{rate:,.0f} Hz" if rate >= 1000 else f"{rate:.3g} Hz"
