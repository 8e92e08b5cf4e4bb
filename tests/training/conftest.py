import numpy as np
import pytest

from edgefed_common.data import table_from_arrays
from edgefed_server import keys
from edgefed_server.registry.registry import Registry


def blobs(rows=600, seed=0):
    """Three classes that overlap a little, on six features of very different sizes."""
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % 3
    centres = np.array([[2, 0, 0, 1, 0, 0], [0, 2, 0, 0, 1, 0], [0, 0, 2, 0, 0, 1]])
    x = (centres[labels] + random.normal(0, 0.7, (rows, 6))) * [1e4, 1, 1e-3, 5, 5, 5] + 1
    return x.astype(np.float32), np.array(["ash", "birch", "=1+1"])[labels]


@pytest.fixture(scope="session")
def table():
    return table_from_arrays(*blobs(), name="blobs")


@pytest.fixture(scope="session")
def blobs_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "blobs.csv"
    rows = (",".join([*map(repr, map(float, x)), label]) for x, label in zip(*blobs(), strict=True))
    path.write_text("\n".join(["a,b,c,d,e,f,tree", *rows, ""]))
    return path


@pytest.fixture(scope="session")
def large_table():
    """Enough for five devices to hold out dozens of rows each."""
    return table_from_arrays(*blobs(4000), features=list("abcdef"), name="blobs")


@pytest.fixture(scope="session")
def registry_in():
    key = keys.new_key()
    return lambda folder: Registry(folder, lambda: key)


@pytest.fixture
def registry(registry_in, tmp_path):
    return registry_in(tmp_path / "models")
