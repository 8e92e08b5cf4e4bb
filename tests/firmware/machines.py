"""Made-up logs of a machine that runs at three speeds, and of a pump that just runs."""

import numpy as np
import pandas as pd

from tests.firmware.series import lines_of


def shaking(rows, seed):
    """`speed` serves as a class and as a quantity. It sets the pitch, so one row cannot show it."""
    random = np.random.default_rng(seed)
    speed = (np.arange(rows) // 500 % 3 + 1) * 100
    swing = np.sin(np.cumsum(speed / 300))
    axes = random.normal([swing, swing / 2, np.full(rows, 9.8)], 0.3).round(3)
    columns = {"time_ms": 20 * np.arange(rows), **dict(zip("xyz", axes, strict=True))}
    return pd.DataFrame(columns | {"speed": speed})


def pumping(rows, seed, pressure=5.0):
    """The flow and the current follow one load."""
    load, *noise = np.random.default_rng(seed).normal(size=(4, rows))
    columns = {"flow": 40 + 2 * load + noise[0], "current": 7 + load / 4 + noise[1] / 10}
    return pd.DataFrame(columns | {"pressure": pressure + noise[2] / 10}).round(3)


def answers_to(device, frame, features=None):
    """As a new series."""
    return device.ask_all(["reset", *lines_of(frame[features or frame.columns])])[1:]


def learn_from(device, frame):
    *_, last = device.ask_all([f"learn {len(frame)}", *lines_of(frame)])
    assert "error" not in last
