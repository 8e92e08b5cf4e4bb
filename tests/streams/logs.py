"""Made-up logs, in which each sample's value says where it came from."""

import numpy as np

from edgefed_common.data import DataOptions, hold_out, read_table
from edgefed_common.front_end.spec import Windowing


def write(path, rows, header="time_ms,n,wobble,label"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))
    return path


def steady(count, step_ms=20, first=0, label="walk"):
    """The column n counts the samples from `first`, in halves so that it is taken for no index."""
    return [(step_ms * (first + n), first + n + 0.5, n % 7 / 10, label) for n in range(count)]


def windowed(path, window, stride, task="classification", **options):
    options = DataOptions(**options)
    return hold_out(read_table(path, options, task=task), options).windowed(
        Windowing(window, stride)
    )


def numbers(table):
    """Each window's samples, by their counts."""
    return np.floor(table.values(slice(None))[..., 0]).astype(int)


def sides(data):
    return numbers(data._training), numbers(data.held_out_table)
