"""The most that the reader accepts. docs/data.md lists the same figures."""

import sys

import numpy as np

MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000
MAX_CLASSES = 1_000
MAX_CATEGORIES = 100
"""Of one column, on a device and in the fleet."""
MAX_NAMED_MARKERS = 8
MAX_MARKERS = 32
"""Of one feature: all the usual ones, and those that are named."""
MAX_NAME_CHARACTERS = 200
MAX_LINE_CHARACTERS = 1 << 20
MAX_ROW_VALUES = 1 << 22
MAX_VALUE = float(np.finfo(np.float32).max)
MAX_VOCABULARY = 1 << 24
"""Token numbers travel as float32, which is exact up to here."""

MAX_EXPANSION = 100
"""How many times its size a compressed file may expand to. Tables expand 3 to 30 times."""
FREE_EXPANSION_BYTES = 64 << 20
"""Any compressed file may expand to this."""

MAX_JSON_BYTES = 8 << 20
MAX_PIVOTED_READINGS = 500_000
"""A JSON document is held in memory whole, as is an InfluxDB export with one field a row."""

CACHE_BYTES = (4 if sys.maxsize > 1 << 32 else 1) << 30
"""A 32-bit system has no addresses to map more."""


def expansion_limit_bytes(compressed_bytes: int) -> int:
    return max(FREE_EXPANSION_BYTES, MAX_EXPANSION * compressed_bytes)
