import numpy as np
import pandas as pd
import pytest

from edgefed_common.data import DataOptions, hold_out, read_table, table_from_arrays
from edgefed_common.data.formats.files import take_file
from edgefed_common.data.logs.cache import Cache
from edgefed_common.data.notes import Notes
from edgefed_common.data.read import reading_of
from edgefed_common.data.reading import ReadSpec
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from tests.data.samples import labels_of, said, values_of

WINDOWS = np.arange(24, dtype=np.float32).reshape(4, 3, 2)


def saved(folder, name="rows.npz", **arrays):
    np.savez_compressed(folder / name, **arrays)
    return folder / name


@pytest.mark.parametrize("x", [WINDOWS, np.asfortranarray(WINDOWS), WINDOWS.astype(">i2")])
@pytest.mark.parametrize("y", [[0, 1, 1, 0], [[0.0], [1], [1], [0]], np.eye(2)[[0, 1, 1, 0]]])
def test_windows_are_read_in_any_layout(tmp_path, x, y):
    path = saved(tmp_path, x=x, y=y)

    reading = reading_of([take_file(path)], ReadSpec(path.name, DataOptions()), Notes())
    mapped = Cache(tmp_path / "cache").table("key", lambda: reading, max_rows=None)

    for table in (read_table(path), mapped):
        assert values_of(table) == WINDOWS.tolist()
        assert labels_of(table) == ["0", "1", "1", "0"]


def test_windows_are_scaled_by_channel_and_need_no_labels_for_prediction(tmp_path):
    schema = Schema(("u", "i"), ("a", "b"), (0.0, 1.0), (2.0, 1.0), (3, 2))

    (x,) = read_table(saved(tmp_path, x=WINDOWS), schema=schema).scaled(schema)

    assert x[0].tolist() == [[0, 0], [1, 2], [2, 4]]


def test_bytes_without_a_channel_are_grey_images(tmp_path):
    table = read_table(saved(tmp_path, x=WINDOWS.astype(np.uint8), y=[b"a", b"b"] * 2))

    assert (table.shape, table.class_counts) == ((3, 2, 1), {"a": 2, "b": 2})


def test_declared_classes_are_surveyed_even_without_rows(tmp_path):
    path = saved(tmp_path, x=[[1, 2]], y=[1], classes=["off", "on"], vocabulary=5)

    survey = hold_out(read_table(path)).survey()

    assert (survey.class_counts, survey.vocabulary) == ({"off": 0, "on": 1}, 5)


def test_a_folder_of_arrays_is_one_table(tmp_path):
    saved(tmp_path, "a.npz", x=WINDOWS[:1], y=["a"])
    saved(tmp_path, "b.npz", x=WINDOWS[1:], y=["b", "A", "b"])
    assert values_of(read_table(tmp_path)) == WINDOWS.tolist()

    saved(tmp_path, "c.npz", x=WINDOWS[:, :2], y=[1, 2, 3, 4])
    with pytest.raises(InputError, match=r"c\.npz.*a\.npz"):
        read_table(tmp_path)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": WINDOWS, "y": [0] * 4}, "'x'.*'X'"),
        ({"x": WINDOWS}, "'y'"),
        ({"x": WINDOWS, "y": [0, 1]}, "4 rows.*\\(2,\\)"),
        ({"x": WINDOWS, "y": [0.5, 1, 2, 3]}, "fractions"),
        ({"x": WINDOWS, "y": np.array([{}] * 4)}, "Python objects"),
        ({"x": [1.0, 2.0], "y": [0, 1]}, "\\(2,\\)"),
        ({"x": WINDOWS, "y": [0, 1, 2, 0], "classes": ["a", "b"]}, "positions"),
        ({"x": [[1, 9]], "y": [0], "vocabulary": 5}, "0 to 4"),
    ],
)
def test_unusable_arrays_are_refused_with_the_cause(tmp_path, arrays, cause):
    with pytest.raises(InputError, match=cause):
        read_table(saved(tmp_path, **arrays))


def test_a_data_frame_gives_its_names_and_its_gaps():
    frame = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "b": [0.5, np.inf, 2.5]})

    table = table_from_arrays(frame, pd.Series(["x", "y", None]))

    assert (table.features, labels_of(table)) == (("a", "b"), ["x", "y"])
    np.testing.assert_equal(values_of(table), [[1, 0.5], [np.nan, np.nan]])
    assert said(table, "'b'", "1 missing cell", "row 2")
    assert frame["b"][1] == np.inf


def test_text_among_the_features_is_refused():
    with pytest.raises(InputError, match="numbers only"):
        table_from_arrays([["1", "high"]], ["x"])
