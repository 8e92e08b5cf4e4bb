"""BLOND's appliance events (Kriechbaumer and Jacobsen 2018), with the features that FLEdge uses."""

import csv
from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edgefed.datasets.members import Members, files_in
from edgefed_common.errors import InputError

Doubles = NDArray[np.float64]

SAMPLE_RATE_HZ = 6400
CYCLE_SAMPLES = 128
CYCLES = 192
_FFT_SAMPLES = 255
_MFCCS = 64
FEATURES = (
    *(f"{kind}_power" for kind in ("active", "apparent", "reactive", "distortion")),
    *(f"mfcc_{number}" for number in range(_MFCCS)),
)
_COLUMNS = ("Medal", "Socket", "Appliance", "Timestamp", "Type")


def read_events(folder: Path) -> Members:
    """events*.csv lists the events; each is a file MEDAL_SOCKET_APPLIANCE_TIMESTAMP.h5."""
    index = files_in(folder, "events*.csv")[-1]
    files = {file.stem: file for file in files_in(folder, "*.h5")}
    with index.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        events = list(csv.DictReader(text, restval=""))
    if not events or not events[0].keys() >= set(_COLUMNS):
        raise InputError(f"{index} must list the events in the columns {', '.join(_COLUMNS)}")
    x = np.empty((len(events), CYCLES, len(FEATURES)), np.float32)
    for row, event in enumerate(events):
        stem = "_".join(event[column] for column in _COLUMNS[:4])
        if stem not in files:
            raise InputError(f"{index.name} lists the event {stem}.h5, which is not in {folder}")
        x[row] = event_features(*_waveforms(files[stem]))
    medals, types = ([event[column] for event in events] for column in ("Medal", "Type"))
    return {"x": x, "y": types, "features": FEATURES, "medal": np.array(medals)}


def _waveforms(file: Path) -> tuple[Doubles, Doubles]:
    import h5py

    try:
        with h5py.File(file) as content:
            values = np.asarray(content["data/block0_values"], np.float64)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{file.name} is not a BLOND event: {error}") from None
    if values.shape[1:] != (2,) or len(values) < CYCLES * CYCLE_SAMPLES:
        raise InputError(
            f"{file.name} holds an array of shape {values.shape}, not at least "
            f"{CYCLES * CYCLE_SAMPLES:,} pairs of voltage and current"
        )
    return values[:, 0], values[:, 1]


def event_features(voltage: Doubles, current: Doubles) -> Doubles:
    """A row of `FEATURES` for each of 192 mains cycles, from the current's first zero crossing."""
    length = CYCLES * CYCLE_SAMPLES
    signs = np.signbit(current[: len(current) - length + 1])
    crossings = np.flatnonzero(signs[1:] != signs[:-1])
    start = crossings[0] + 1 if len(crossings) else 0
    v, i = (x[start : start + length].reshape(CYCLES, CYCLE_SAMPLES) for x in (voltage, current))
    return np.column_stack([*_powers(v, i), _mfccs(i)])


def _powers(v: Doubles, i: Doubles) -> tuple[Doubles, ...]:
    """P, S, Q and D, where S² = P² + Q² + D². Q is the fundamental's, and positive for a coil."""
    active = (v * i).mean(axis=1)
    apparent = np.sqrt((v**2).mean(axis=1) * (i**2).mean(axis=1))
    v1, i1 = (np.fft.rfft(x)[:, 1] * np.sqrt(2) / CYCLE_SAMPLES for x in (v, i))
    reactive = (v1 * i1.conj()).imag
    return active, apparent, reactive, np.sqrt(np.maximum(apparent**2 - active**2 - reactive**2, 0))


def _mfccs(cycles: Doubles) -> Doubles:
    """A Hann window is centred on each cycle. The first and last are repeated at the ends."""
    samples = np.concatenate([cycles[0], cycles.ravel(), cycles[-1]])
    frames = sliding_window_view(samples[CYCLE_SAMPLES // 2 :], _FFT_SAMPLES)[::CYCLE_SAMPLES]
    power = np.abs(np.fft.rfft(frames[: len(cycles)] * np.hanning(_FFT_SAMPLES))) ** 2
    bands, cosines = _mel_bands_and_cosines()
    decibels: Doubles = 10 * np.log10(np.maximum(power @ bands.T, 1e-10))
    return decibels @ cosines.T


@cache
def _mel_bands_and_cosines() -> tuple[Doubles, Doubles]:
    """Triangles evenly spaced on HTK's mel scale, and the orthonormal DCT-II."""
    edges_hz = 700 * (np.geomspace(1, 1 + SAMPLE_RATE_HZ / 2 / 700, _MFCCS + 2) - 1)
    bins_hz = np.fft.rfftfreq(_FFT_SAMPLES, 1 / SAMPLE_RATE_HZ)
    bands = np.array(
        [np.interp(bins_hz, edge, (0, 1, 0)) for edge in sliding_window_view(edges_hz, 3)]
    )
    k = np.arange(_MFCCS)
    cosines = np.cos(np.pi * k[:, None] * (k + 0.5) / _MFCCS) * np.sqrt(2 / _MFCCS)
    cosines[0] /= np.sqrt(2)
    return bands, cosines
