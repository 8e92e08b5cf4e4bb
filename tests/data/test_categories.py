"""Columns of text or codes as features: in one table, and with one vocabulary for the fleet."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from edgefed_common.data import DataOptions, DataSource, hold_out, read_table, table_from_arrays
from edgefed_common.data.given import table_to_answer
from edgefed_common.data.read import table_from_frame
from edgefed_common.data.write import write_csv, write_npz
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_server.schema import Circumstances, agree_schema
from tests.data.samples import arrays_of, read_text, said, text_of
from tests.data.test_markers import noticed

GRADE = DataOptions(categorical=("grade",))
TORQUES = np.random.default_rng(0).normal(40, 4, 1000).round(1)
SCHEMA = Schema(
    ("grade", "torque"),
    ("fail", "ok"),
    (0.0, 40.0),
    (0.5, 4.0),
    (2,),
    categories=(("A", "average", "Low rate"), ()),
    shares=((0.5, 0.25, 0.25), ()),
)
INPUTS = {"A": [1, -0.5, -0.5], "average": [-1, 1.5, -0.5], "low": [-1, -0.5, 1.5], "": [0, 0, 0]}


def frame_of(grades, rows=120):
    columns = {"grade": np.resize(np.array(grades, object), rows), "torque": TORQUES[:rows]}
    return pd.DataFrame(columns | {"label": np.resize(["ok", "ok", "fail"], rows)})


def grades_of(table, name="grade"):
    numbers = table.values(slice(None))[:, table.features.index(name)]
    return [None if np.isnan(n) else table.categories[name][int(n)] for n in numbers]


def test_the_warning_offers_the_flag_and_the_flag_makes_a_feature(tmp_path):
    text = frame_of(["L", "M", "H"]).to_csv(index=False)
    assert said(read_text(tmp_path, text), "'grade'", "--categorical grade")
    table = read_text(tmp_path, text, GRADE)
    assert (table.features, table.warnings) == (("grade", "torque"), ())
    assert grades_of(table) == ["L", "M", "H"] * 40


def test_case_spaces_and_ways_to_write_a_code_make_no_new_category(tmp_path):
    cells = ["Low rate", " low  RATE", "Low rate", "1", "1.0", "01", "", "N/A", "none"]
    frame = frame_of(cells, 9)
    frame.to_csv(tmp_path / "log.csv", index=False)
    cached = DataSource(tmp_path / "log.csv", GRADE, tmp_path / "cache").snapshot("a")
    write_csv(cached, tmp_path / "again.csv")
    for table in (
        cached,
        table_from_frame(frame, GRADE),
        read_table(tmp_path / "again.csv", GRADE),
    ):
        assert grades_of(table) == ["Low rate"] * 3 + ["1"] * 3 + [None, None, "none"]
        assert said(table, "'grade'", "2 missing")


def test_an_array_may_hold_codes(tmp_path):
    x = np.column_stack([TORQUES[:4], [7, 0.1, np.nan, 7]]).astype(np.float32)
    options = DataOptions(categorical=("2",))
    table = table_from_arrays(x, [0, 1, 0, 1], options=options)
    write_npz(table, tmp_path / "again.npz")
    for each in (table, read_table(tmp_path / "again.npz", options)):
        assert grades_of(each, "column_2") == ["7", "0.1", None, "7"]
    with pytest.raises(InputError, match="--categorical"):
        table_from_arrays(x.reshape(2, 2, 2), [0, 1], options=options)


def test_a_table_may_have_nothing_but_text_and_a_name_like_an_id(tmp_path):
    rows = [("device", "cap", "kind"), *[("pi-1", "flat", "edible"), ("pi-2", "bell", "toxic")] * 9]
    text = "Mushrooms\n" + text_of(rows + rows[:1], delimiter=";")
    table = read_text(tmp_path, text, DataOptions(categorical=("Cap", "device")))
    assert (table.features, table.class_counts) == (("device", "cap"), {"edible": 9, "toxic": 9})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (GRADE, "'grade'.* 100 categories"),
        (DataOptions(categorical=("grde",)), "did you mean 'grade'"),
        (DataOptions(categorical=("label",)), "--categorical.*--label"),
        (DataOptions(categorical=("grade",), drop=("grade",)), "--categorical.*--drop"),
    ],
)
def test_a_column_that_cannot_have_categories_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        table_from_frame(frame_of([f"S{n}" for n in range(120)]), options)


@pytest.mark.parametrize("grades", [["L", "M", "H"], [3, 1, 2]])
def test_the_flag_moves_no_row_into_the_held_out_set(grades):
    frame = frame_of(grades, 500)
    before, after = (hold_out(table_from_frame(frame, o)) for o in (DataOptions(), GRADE))
    assert before.held_out_table.positions.tolist() == after.held_out_table.positions.tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torque,Grade,label\n44, LOW  rate,ok\n", [("low", 1)]),
        ("grade,torque\naverage,44\n", [("average", 1)]),
        ("grade,torque\nA,1\nB,44\n", [("A", -9.75), ("", 1)]),
        ("grade,torque\nA,\n", [("A", 0)]),
        ("grade,torque\n,44\n", [("", 1)]),
        ("a,44\n", [("A", 1)]),
        ("a,44,ok\nnew,36,ok\n", [("A", 1), ("", -1)]),
        ("grade,torque\n" + "".join(f"S{n},40\n" for n in range(150)), [("", 0)] * 150),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_file_to_predict_gets_the_models_categories(tmp_path, text, expected):
    table = read_text(tmp_path, text, schema=SCHEMA)
    assert next(table.scaled(SCHEMA)).tolist() == [[*INPUTS[g], x] for g, x in expected]
    assert said(table, "'grade'", "missing") == any(not grade for grade, _ in expected)


def test_python_gives_categories_in_a_frame_a_list_or_an_array():
    rows = [["a", 44], ["new", 36.0], [None, np.nan]]
    frame = pd.DataFrame(rows, columns=["grade", "torque"])
    for x in (rows, np.array(rows, object), frame, frame.astype({"grade": "category"})):
        table = table_to_answer(x, SCHEMA, DataOptions())
        [inputs] = table.scaled(SCHEMA)
        assert inputs.tolist() == [[*INPUTS["A"], 1], [0, 0, 0, -1], [0] * 4]
        assert said(table, "'new'")


def device(grades, rows=120, options=GRADE):
    return hold_out(
        table_from_frame(frame_of(grades, rows), options), replace(options, holdout_share=0)
    )


def agree(*fixed, **devices):
    return agree_schema({name: data.survey() for name, data in devices.items()}, *fixed)


def test_devices_with_different_subsets_share_one_vocabulary():
    north, south = device(["m", "L"]), device(["H", "M", "M", "M"])
    schema = agree(north=north, south=south, west=device(["M"])).schema
    assert schema.categories == (("H", "L", "M"), ())
    assert schema.shares[0] == pytest.approx((1 / 12, 2 / 12, 9 / 12))
    assert schema.input_shape == (4,)
    medium = [-1 / 6, -1 / 3, 1 / 2]
    assert arrays_of(north.training(schema))[0][0, :3] == pytest.approx(medium)
    assert arrays_of(south.training(schema))[0][1, :3] == pytest.approx(medium)


@pytest.mark.parametrize("rows", [90, 900])
def test_one_device_cannot_flood_the_vocabulary(rows):
    junk = device([f"S{n}" for n in range(90)], rows)
    agreement = agree(a=device(["L", "M"]), b=device(["M", "H"]), junk=junk)
    assert agreement.schema.categories[0] == ("H", "L", "M")
    assert noticed(agreement, "junk", "'grade'", "90")


def test_the_fleet_keeps_the_commonest_up_to_the_limit():
    sites = {f"d{n}": device([f"{n}-{k}" for k in range(10)], 100 + 10 * n) for n in range(11)}
    agreement = agree(**sites)
    assert {name.partition("-")[0] for name in agreement.schema.categories[0]} == {
        *map(str, range(1, 11))
    }
    assert noticed(agreement, "d0", "'grade'")


@pytest.mark.parametrize("grades", [["L"], [f"S{n}" for n in range(60)], [""]])
@pytest.mark.parametrize("keep_constant", [False, True])
def test_a_column_with_nothing_to_learn_from_is_left_out(grades, keep_constant):
    agreement = agree_schema({"a": device(grades, 60).survey()}, keep_constant=keep_constant)
    kept = keep_constant and grades == ["L"]
    assert agreement.schema.features == ("grade", "torque")[not kept :]
    assert noticed(agreement, "'grade'")


def test_a_code_that_missing_names_is_no_category():
    schema = agree(a=device([1, 2, -1], options=replace(GRADE, missing=(-1,)))).schema
    assert (schema.categories, schema.markers) == ((("1", "2"), ()), ((), (-1,)))


def test_a_device_that_reads_the_column_otherwise_is_named_with_the_flag():
    for grades in (["L", "M"], [1, 2]):
        plain = device(grades, options=DataOptions())
        left_out = agree(a=device(grades), b=device(grades), plain=plain).left_out
        assert [*left_out] == ["plain"] and "--categorical" in left_out["plain"]
    left_out = agree(a=plain, b=plain, odd=device(grades)).left_out
    assert [*left_out] == ["odd"] and "--categorical" in left_out["odd"]


@pytest.mark.parametrize("old", [1, 2])
def test_released_agents_are_left_out_unless_they_are_the_majority(old):
    names = [f"old-{n}" for n in range(old)]
    surveys = dict.fromkeys(names, device(["L", "M"], options=DataOptions()).survey())
    circumstances = Circumstances(dict.fromkeys(names, ("categories",)))
    surveys["new"] = device(["L", "M"]).survey()
    agreement = agree_schema(surveys, circumstances=circumstances)
    assert bool(agreement.schema.categories) == (old == 1)
    assert "upgrade" in agreement.left_out["old-0"] if old == 1 else noticed(agreement, "upgrade")


@pytest.mark.parametrize(
    "categories",
    [{"size": {"L": 1}}, {"grade": {"": 1}}, {"grade": {"L": -1}}, {"grade": {"L": 10**9}}],
)
def test_a_broken_survey_is_left_out(categories):
    sound = device(["L", "M"]).survey()
    agreement = agree_schema({"a": sound, "odd": replace(sound, categories=categories)})
    assert ([*agreement.left_out], agreement.schema.categories[0]) == (["odd"], ("L", "M"))


def test_a_continued_model_keeps_its_vocabulary():
    first = agree(a=device(["L", "M"])).schema
    agreement = agree(first, a=device(["m", "XL"]))
    assert agreement.schema == first
    assert [*agreement.notices.values()] == ["warning"] and noticed(agreement, "'grade'", "60")
