"""Small tables, written by hand or generated from a seed."""

import csv
import io

import numpy as np

from edgefed_common.data import read_table
from edgefed_common.engine import chunks
from edgefed_common.schema import Schema

HEADER = ["Température", "pressure", "rpm", "State"]
ROWS = [
    ["21.5", "1013.25", "1200", "idle"],
    ["-0.75", "998.125", "28500", "arrêt"],
    ["19.25", "1020.5", "950", "running fast"],
    ["30", "1001.75", "14000", "idle"],
    ["4.125", "987.5", "640", "running fast"],
    ["12.5", "1005", "7300", "idle"],
]
VALUES = [[float(cell) for cell in row[:3]] for row in ROWS]
LABELS = [row[3] for row in ROWS]


def text_of(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def read_text(folder, content, *args, name="rows.csv", **kwargs):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, *args, **kwargs)


def values_of(table):
    return table.values(slice(None)).tolist()


def labels_of(table):
    return [table.classes[index] for index in table.labels]


def said(table, *words):
    """Whether one warning has all these words."""
    return any(all(word in text for word in words) for text in table.warnings)


def unscaled(features, classes, mean=None):
    width = len(features)
    return Schema(tuple(features), tuple(classes), mean or (0.0,) * width, (1.0,) * width, (width,))


def arrays_of(rows):
    parts = list(chunks(rows))
    return np.concatenate([x for x, _ in parts]), np.concatenate([y for _, y in parts])


AXES = ("ax", "ay", "az")
ACTIVITIES = ("walk", "sit", "run")
MOTION = (np.random.default_rng(0).normal([0, 9, 0], 1, (60, 3))).round(3)
MOTION_LABELS = [name for name in ACTIVITIES for _ in range(20)]


def motion(line, above="", below=""):
    """MOTION as text. A line may also have a row's number, time, class number and one-hot cells."""
    lines = []
    for n, ((x, y, z), label) in enumerate(zip(MOTION, MOTION_LABELS, strict=True)):
        hot = [name == label for name in ACTIVITIES]
        cells = {"x": x, "y": y, "z": z, "label": label, "n": n, "time": f"10:00:{n:02}.120"}
        cells |= {"number": hot.index(True), "flags": ",".join(map(str, hot))}
        lines.append(line.format(**cells, hot=",".join(str(int(one)) for one in hot)) + "\n")
    return above + "".join(lines) + below
