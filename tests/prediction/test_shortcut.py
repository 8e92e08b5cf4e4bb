"""The quick way for one row gives the predictor's answer, or leaves the row to it."""

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_common.prediction import Predictor
from edgefed_common.shortcut import Shortcut
from tests.models.workbench import Built, schema_of

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

SCHEMA = replace(
    schema_of((3,)), mean=(1000.0, 0.0, -5.0), scale=(20.0, 1e-3, 1.0), markers=((), (), (3.3,))
)


@pytest.fixture(scope="module")
def files():
    return Built("mlp", (3,)).files(np.ones((1, 3), np.float32))


@pytest.fixture(scope="module")
def shortcut(files):
    return Shortcut.beside(Predictor(files["float32"], SCHEMA), files["float32"])


def test_an_ordinary_row_in_any_form_gets_the_predictors_answer(files, shortcut):
    for array in np.random.default_rng(0).normal(SCHEMA.mean, SCHEMA.scale, (50, 3)):
        row = array.tolist()
        named = {"time": "noon", **dict(zip(SCHEMA.features[::-1], row[::-1], strict=True))}
        [expected] = Predictor(files["float32"], SCHEMA).predict([row])
        expected["confidence"] = pytest.approx(expected["confidence"], rel=1e-6)
        for form in (row, [row], (tuple(row),), named, [named], array, array[None], [array]):
            assert shortcut.answer(form) == [expected]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [
        *([[1000, 0, cell]] for cell in (None, np.nan, np.inf, "1", 3.3, 46, 1e38, 10**400)),
        [[1000, 1e36, 0]],
        [[1000, 0]],
        [[1000, 0, -5]] * 3,
        np.zeros((3, 1)),
        {"f0": 1000, "F1": 0, "f2": 0},
        [{1000, 0, -5}],
        [],
        "abc",
    ],
    ids=lambda rows: repr(rows)[:40],
)
def test_any_other_row_is_left_to_the_predictor(shortcut, rows):
    assert shortcut.answer(rows) is None


def test_there_is_none_for_int8_or_for_answers_with_more_to_say(files):
    assert Shortcut.beside(Predictor(files["int8"], SCHEMA), files["int8"]) is None
    checking = Predictor(files["float32"], SCHEMA, check=True)
    assert Shortcut.beside(checking, files["float32"]) is None
