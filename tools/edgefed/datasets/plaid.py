"""PLAID's appliance currents (Gao et al. 2014), from the UCR archive's .ts files."""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgefed.datasets.blond import CYCLES, Doubles
from edgefed.datasets.members import Members, files_in
from edgefed_common.errors import InputError

_WINDOW = 16
_FLOOR = 1e-7
FEATURES = (
    *("log_level", "log_peak", "log_ripple", "share_of_peak"),
    *(f"log_harmonic_{number}" for number in range(1, _WINDOW // 2 + 1)),
)


def read_traces(folder: Path) -> Members:
    x, y = [], []
    for file in files_in(folder, "*.ts"):
        lines = file.read_text("utf-8-sig", errors="replace").splitlines()
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith(("#", "@", "%")):
                values, _, label = line.rpartition(":")
                try:
                    x.append(trace_features(np.array(values.split(","), np.float64)))
                except ValueError:
                    raise InputError(
                        f"line {number} of {file.name} is not {_WINDOW} or more numbers with "
                        "commas between them, a colon and a class"
                    ) from None
                y.append(label)
    return {"x": np.array(x, np.float32), "y": y, "features": FEATURES}


def trace_features(trace: Doubles) -> Doubles:
    """`FEATURES` of 192 windows spread over the trace, so that any length fits BLOND's models.

    The traces have no voltage to give power, and span eight decades, hence the logarithms.
    """
    windows = sliding_window_view(trace, _WINDOW)
    windows = windows[np.linspace(0, len(windows) - 1, CYCLES).round().astype(np.int64)]
    level = np.abs(windows).mean(axis=1) + _FLOOR
    peak = np.abs(windows).max(axis=1) + _FLOOR
    ripple = windows.std(axis=1) / level + 1e-4
    harmonics = np.abs(np.fft.rfft(windows))[:, 1:] / (_WINDOW * level[:, None]) + 1e-4
    return np.column_stack(
        [np.log10(level), np.log10(peak), np.log10(ripple), level / peak.max(), np.log10(harmonics)]
    )
