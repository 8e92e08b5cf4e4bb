import numpy as np
import pytest

from tests.models.workbench import ArrayRows


@pytest.fixture(scope="session")
def beans(shared_data):
    """Dry Bean, scaled: four fifths to train on, and one fifth to score."""
    path = shared_data / "dry-bean" / "Dry_Bean_Dataset.csv"
    cells = np.random.default_rng(0).permutation(np.loadtxt(path, str, delimiter=",", skiprows=1))
    x = cells[:, :-1].astype(np.float32)
    x = (x - x.mean(0)) / x.std(0)
    y = np.unique(cells[:, -1], return_inverse=True)[1].astype(np.int32)
    cut = len(y) // 5
    return ArrayRows(x[cut:], y[cut:]), ArrayRows(x[:cut], y[:cut])
