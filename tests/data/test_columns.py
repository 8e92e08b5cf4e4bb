import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.data import DataOptions, csv_cell
from edgefed_common.data.names import tidy
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from tests.data.samples import arrays_of, labels_of, read_text, said, text_of, unscaled, values_of

SCHEMA = Schema(("a", "b"), ("x", "y"), mean=(10.0, 1.0), scale=(2.0, 0.5), shape=(2,))


def with_column(name, cells):
    rows = ([cell, n * 7 % 11 + 0.5, "xy"[n % 2]] for n, cell in enumerate(cells))
    return text_of([[name, "a", "label"], *rows])


@pytest.mark.parametrize(
    ("name", "cell", "timed"),
    [
        ("", lambda n: 3 * n, False),
        ("Unnamed: 0", lambda n: n, False),
        ("Nr", lambda n: n + 1, False),
        ("deviceId", lambda n: 7, False),
        ("UNIQUE_ID", lambda n: n * 13 % 17, False),
        ("operator", lambda n: f"checked by number {n}", False),
        ("when", lambda n: f"2026-03-01T10:{n:02}:00Z", True),
        ("Datum", lambda n: f"{n + 1:02}.03.2026", True),
        ("logged", lambda n: 1_790_000_000 + 30 * n, True),
        ("time_s", lambda n: n / 4, True),
    ],
)
def test_a_column_that_measures_nothing_is_left_out_with_a_notice(tmp_path, name, cell, timed):
    table = read_text(tmp_path, with_column(name, map(cell, range(30))))

    assert (table.features, table.timed) == (("a",), timed)
    assert said(table, "left out", name or "unnamed")


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("uv_index", lambda n: n % 9),
        ("humid", lambda n: 40 + n % 9),
        ("Id", lambda n: n * 0.013),
        ("T", lambda n: 20 + n // 10 / 4),
        ("rise_time", lambda n: n * 7 % 5),
        ("door", lambda n: ("ON", "off")[n % 3 > 0]),
        ("dead", lambda n: ""),
    ],
)
def test_a_measurement_stays_whatever_its_name_resembles(tmp_path, name, cell):
    assert read_text(tmp_path, with_column(name, map(cell, range(30)))).features == (name, "a")


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("a,Class,b\n0.5,1,3\n0.7,2,4\n", "Class"),
        ("kind,a,b\nx,0.5,0.1\ny,0.7,0.2\n", "kind"),
        ("a,state,notes\n0.5,x,fine\n0.7,y,\n", "state"),
        ("a,state,when\n0.5,x,2026-01-01\n0.7,y,2026-01-02\n", "state"),
        ("site,a,people\nlab,0.5,0\nlab,0.7,3\n", "people"),
        ("a,fault\n0.5,true\n0.7,false\n", "fault"),
    ],
)
def test_the_label_is_found(tmp_path, text, label):
    assert read_text(tmp_path, text).label == label


def test_a_label_that_was_only_a_guess_is_named(tmp_path):
    assert said(read_text(tmp_path, "a,people\n0.5,0\n0.7,3\n"), "'people'", "--label")


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (
            "a,Class\n0.5,x\n",
            {"label": "Clas"},
            "'Clas'.*rows.csv.*'Class'",
        ),
        ("speed,Class\n0.5,x\n", {"drop": ("sped",)}, "'sped'.*'speed'"),
        ("a,Class\n0.5,x\n", {"drop": ("a",)}, "numbers.*'Class'"),
        ("a,b\n0.5,0.25\n", {}, "'b'.*--label"),
        ("site,kind,a\nlab,x,0.5\nhall,y,0.7\n", {}, "'site', 'kind'.*--label"),
        ("a,door,state\n0.5,on,\n0.7,off,\n", {}, "'state'.* 2 rows"),
    ],
)
def test_a_wrong_or_unclear_label_is_one_clear_message(tmp_path, text, options, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, text, DataOptions(**options))


def test_options_name_columns_in_any_case_or_by_number(tmp_path):
    named = read_text(tmp_path, "K,a,b\n1,0.5,2\n", DataOptions(label="k", drop=("B",)))
    bare = read_text(tmp_path, "1,0.5,2\n", DataOptions(label="1", drop=("3",)))

    assert values_of(named) == values_of(bare) == [[0.5]]
    assert labels_of(named) == labels_of(bare) == ["1"]


def test_what_is_filled_or_doubtful_is_named_with_its_count_and_first_line(tmp_path):
    text = (
        'a,b,label\n0.5,1.5,BOLT\n,2.5,bolt \n?,"3,25",BOLT\n0.9 cm,1e99,B0LT\n1.5,1_0,NUT\n'
        '2.5,4.5,\n3.5,"1,250",NUT\n4.5,5.5\n'
    )
    table = read_text(tmp_path, text)

    nan = np.nan
    expected = [[0.5, 1.5], [nan, 2.5], [nan, 3.25], [nan, nan], [1.5, nan], [3.5, nan]]
    np.testing.assert_equal(values_of(table), expected)
    assert table.class_counts == {"B0LT": 1, "BOLT": 3, "NUT": 2}
    assert said(table, "'a'", "2 missing cells", "line 3")
    assert said(table, "'a'", "1 cell", "line 5", "0.9 cm")
    assert said(table, "'b'", "2 cells", "line 5", "1e99")
    assert said(table, "'b'", "decimal comma", "line 4")
    assert said(table, "'b'", "thousands", "line 8")
    assert said(table, "'B0LT'", "'BOLT'", "1 row", "line 5")
    assert said(table, "'label'", "1 row", "line 7")
    assert said(table, "1 line", "too few", "line 9")


def test_a_whole_number_is_one_class_however_it_is_written(tmp_path):
    table = read_text(tmp_path, "a,label\n0.5,1\n0.5,1.0\n0.5,01\n0.5,10\n0.5,2\n0.5,None\n")

    assert list(table.class_counts.items()) == [("1", 3), ("2", 1), ("10", 1), ("None", 1)]


def test_rows_are_matched_by_name_scaled_and_filled(tmp_path, caplog):
    table = read_text(tmp_path, "B,extra,A,label\n2,0.1,14,Y\n0.5,0.2,,X\n1,0.3,1,z\n")

    with caplog.at_level(logging.WARNING):
        x, y = arrays_of(table.rows(SCHEMA))

    assert (x.tolist(), x.dtype, y.tolist()) == ([[2, 2], [0, -1]], np.float32, [1, 0])
    assert "1 row" in caplog.text and "'z'" in caplog.text


def test_a_missing_column_is_named(tmp_path):
    table = read_text(tmp_path, "a,sped,label\n1.5,2,x\n")

    with pytest.raises(InputError, match=r"'speed'.*'sped'"):
        table.rows(unscaled(["a", "speed"], "xy"))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n14,2\n?,?\n8,0.5\n",
        "label,B,id,A\n,2,1,14\nx,,2,\nunheard of,0.5,3,8\n",
        "a,b\nm,kg\n14,2\nfault,fault\n8,0.5\n",
        "14,2\n?,?\n8,0.5\n",
        "14,2,x\n,,x\n8,0.5,y\n",
        "14,2,0\n,,1\n8,0.5,1\n",
        "a,b,label\n14,2\n\n,,x\na,b,label\n8,0.5,y\n",
    ],
)
def test_prediction_has_one_output_for_each_row(tmp_path, text):
    table = read_text(tmp_path, text, DataOptions(max_rows=1), schema=SCHEMA)

    assert np.concatenate(list(table.scaled(SCHEMA))).tolist() == [[2, 2], [0, 0], [-1, -1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,c\n1.5,2.5\n", "'b'"),
        ("1.5,2.5,3.5\n", "header.* 3 .* 2"),
        ("a,b\n1.5,2\n1,5,2\n1.5,2\n1.5,2\n", "line 3 .* 3 cells"),
    ],
)
def test_prediction_refuses_to_guess_at_columns(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_text(tmp_path, text, schema=SCHEMA)


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@SUM(A1)", "\t=1", " =1", "'=1"])
def test_a_formula_is_written_as_text(text):
    assert csv_cell(text) == "'" + text


@pytest.mark.parametrize("text", ["-1", "-0.5", "<script>", "it's", "'tis", ""])
def test_other_text_is_written_as_it_is(text):
    assert csv_cell(text) == text


@settings(derandomize=True, database=None)
@given(st.text("'=+-@a1 ", max_size=6).map(lambda text: " ".join(text.split())))
def test_the_reader_undoes_what_keeps_a_cell_text(text):
    assert tidy(csv_cell(text)) == text


def test_names_that_look_like_missing_cells_are_a_header(tmp_path):
    assert read_text(tmp_path, "Na,Error,label\n1,2,x\n3,4,y\n").features == ("Na", "Error")


def test_units_in_cells_and_a_row_of_totals_are_named(tmp_path):
    table = read_text(tmp_path, "a,b,label\n50%,1,x\n60%,2,y\n110%,3,Total\n")

    assert said(table, "'a'", "unit", "50%") and said(table, "'Total'", "summary", "line 4")
