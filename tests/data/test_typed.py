"""DataFrames, Parquet and xlsx keep their numbers, and the Python API takes every data option."""

import numpy as np
import pandas as pd
import pytest

import edgefed
from edgefed import given_data
from edgefed_common.data import DataOptions, read_table
from edgefed_common.data.given import table_to_answer
from edgefed_common.data.options import take_options
from edgefed_common.data.read import table_from_frame
from edgefed_common.errors import InputError
from tests.data.samples import labels_of, said, unscaled

FRAME = pd.DataFrame(
    {
        "volts": [1.234, 950.0, 2.125, 12.375, np.nan, 3.456],
        410: pd.array([1, 2, None, 4, 5, 6], "Int64"),
        "door": [True, False, True, True, False, False],
        "note": ['a "quoted"\n1,2,3,4,5,6', "", None, "", "", ""],
        "when": pd.date_range("2026-03-01", periods=6, freq="s"),
        "label": pd.Categorical([3, 10, 3, 10, 3, 10]),
    }
)
VALUES = [
    [1.234, 1, 1],
    [950, 2, 0],
    [2.125, np.nan, 1],
    [12.375, 4, 1],
    [np.nan, 5, 0],
    [3.456, 6, 0],
]


@pytest.mark.parametrize("decimal", [None, "comma"])
@pytest.mark.parametrize("kind", ["frame", "parquet", "xlsx"])
def test_stored_numbers_are_taken_as_they_are_whatever_the_decimal_mark(tmp_path, kind, decimal):
    options, path = DataOptions(decimal=decimal), tmp_path / f"rows.{kind}"
    if kind == "frame":
        table = table_from_frame(FRAME, options)
    else:
        frame = FRAME.rename(columns=str)
        (frame.to_parquet if kind == "parquet" else frame.to_excel)(path, index=False)
        table = read_table(path, options)

    assert (table.features, labels_of(table)) == (("volts", "410", "door"), ["3", "10"] * 3)
    np.testing.assert_equal(table.x, VALUES)
    assert table.timed and said(table, "'volts'", "1 missing cell", "row")
    assert not said(table, "--decimal") and not said(table, "stray")


def inputs_of(frame, schema):
    return table_to_answer(frame, schema, DataOptions()).scaled(schema)


def test_a_frame_to_classify_is_read_as_one_to_train_on():
    frame = pd.DataFrame({"door": ["on", "off", None], "a": [1.5, np.nan, np.nan]})

    (x,) = inputs_of(frame, unscaled(["a", "door"], "xy"))

    assert x.tolist() == [[1.5, 1], [0, 0], [0, 0]]


def test_a_frame_without_names_is_classified_by_position_whatever_it_holds():
    frame = pd.DataFrame({0: range(30), 1: np.nan})

    (x,) = inputs_of(frame, unscaled("ab", "xy"))

    assert x.tolist() == [[n, 0] for n in range(30)]


def test_an_index_of_times_makes_a_frame_a_log():
    assert table_from_frame(FRAME.set_index("when")).timed


@pytest.mark.parametrize(
    "option",
    [
        {"label": "kind", "drop": ("a", "b"), "holdout": "tail", "holdout_share": 0.2},
        {"max_rows": 5, "decimal": "comma", "encoding": "cp1251"},
        {"label_from": "folder", "label_pattern": "^."},
    ],
)
def test_simulate_hands_every_data_option_to_the_reader(tmp_path, monkeypatch, option):
    def load(_path, options, *_use):
        raise LookupError(options)

    monkeypatch.setattr(given_data.datasets, "load", load)

    with pytest.raises(LookupError) as reached:
        edgefed.simulate("rows.csv", out=tmp_path / "run", rounds=2, **option)
    assert reached.value.args == (DataOptions(**option),)


def test_options_are_taken_in_the_types_that_a_notebook_has():
    values = {"drop": "a,b", "max_rows": np.int64(4), "label": FRAME.columns[0], "rounds": 3}

    assert take_options(values) == DataOptions(label="volts", drop=("a,b",), max_rows=4)
    assert values == {"rounds": 3}
    with pytest.raises(InputError, match="decimal"):
        take_options({"decimal": ","})


def test_max_rows_keeps_the_last_rows_of_an_array_or_a_frame():
    x, y = np.arange(12).reshape(6, 2) + 0.5, [0, 1] * 3

    for rows in (x, pd.DataFrame(x)):
        table = given_data.table_to_train_on(
            rows, y, DataOptions(max_rows=2), given_data.datasets.Use()
        )
        assert table.x.tolist() == x[4:].tolist()
