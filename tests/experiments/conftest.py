import csv
import subprocess
import textwrap

import pytest

from edgefed.local.fleet import EDGEFED
from tests.training.conftest import blobs


def write_blobs(path, rows=600, seed=0):
    x, labels = blobs(rows, seed)
    lines = (",".join([*map(repr, map(float, r)), c]) for r, c in zip(x, labels, strict=True))
    path.write_text("\n".join(["a,b,c,d,e,f,tree", *lines, ""]))
    return path


def edgefed(*arguments):
    return subprocess.run([*EDGEFED, *map(str, arguments)], capture_output=True, text=True)


def results(folder):
    with (folder / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def sweep_file(tmp_path):
    """Writes a sweep file beside blobs.csv."""
    write_blobs(tmp_path / "blobs.csv")

    def write(text):
        path = tmp_path / "sweep.toml"
        path.write_text(textwrap.dedent(text))
        return path

    return write
