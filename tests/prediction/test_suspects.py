"""Which raw values are suspect, and the ranges that the fleet agrees on for that."""

import io

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_common.answers import write_answers
from edgefed_common.data import DataOptions, hold_out, read_table, table_from_arrays
from edgefed_common.prediction import Predictor
from edgefed_common.suspects import Suspects
from edgefed_server.schema import agree_schema
from tests.data.samples import ACTIVITIES, AXES, unscaled
from tests.firmware.model_builder import classifier

MODEL = classifier(np.eye(3, dtype=int))
SCHEMA = replace(
    unscaled(AXES, ACTIVITIES),
    markers=((), (), (3.0,)),
    ranges=((-1.0, 1.0), (5.0, 15.0), (-4.0, 4.0)),
)


def survey(x):
    table = table_from_arrays(x, np.resize(["idle", "run"], len(x)), ("hpa", "lux", "tilt"))
    return hold_out(table, DataOptions(holdout_share=0)).survey()


def readings(seed):
    """Pressure lies far from 0 in deviations, and light lies near it but never reaches it."""
    random = np.random.default_rng(seed)
    columns = random.normal(1013, 5, 300), 300 + random.exponential(400, 300), random.random(300)
    return np.column_stack(columns) - (0, 0, 0.5)


def suspects_of(schema, *rows):
    suspects = Suspects(schema)
    return suspects.names(suspects.marks(np.array(rows, np.float32)))


@pytest.fixture
def fleet():
    return {f"pi-{n}": survey(readings(n)) for n in range(4)}


def test_check_names_what_is_missing_marked_or_out_of_range_and_changes_no_answer(tmp_path):
    (path := tmp_path / "rows.csv").write_text("ax,ay,az\n1,5,-4\n,15,0\n0,0,3\n1.01,9,0\n")
    plain, checked = io.StringIO(), io.StringIO()

    write_answers(lambda: Predictor(MODEL, SCHEMA), path, plain)
    write_answers(lambda: Predictor(MODEL, SCHEMA, check=True), path, checked)

    cells = ["suspect", "", "ax", "ay;az", "ax"]
    lines = zip(plain.getvalue().splitlines(), cells, strict=True)
    assert checked.getvalue().splitlines() == [",".join(pair) for pair in lines]


def test_a_program_gets_a_list():
    answers = Predictor(MODEL, SCHEMA, check=True).predict([[0, 9, 0], [np.inf, None, 0]])
    assert [answer["suspect"] for answer in answers] == [[], ["ax", "ay"]]


def test_a_category_is_suspect_only_if_it_is_unknown():
    schema = replace(SCHEMA, categories=(("a", "b", "c"), (), ()), shares=((0.3,) * 3, (), ()))
    predictor = Predictor(classifier(np.ones((3, 5))), schema, check=True)
    answers = predictor.predict([["c", 9, 0], ["d", 9, 0]])
    assert [answer["suspect"] for answer in answers] == [[], ["ax"]]


def test_one_value_of_a_window_makes_its_channel_suspect():
    assert suspects_of(replace(SCHEMA, shape=(2, 3)), [[0, 9, 0], [0, 16, 0]]) == [["ay"]]


def test_a_run_without_ranges_doubts_what_is_fifty_deviations_out():
    assert suspects_of(replace(SCHEMA, ranges=()), [49, -51, np.nan]) == [["ay", "az"]]


def test_the_fleets_ranges_take_new_readings_and_no_dead_sensor_or_other_unit(fleet):
    schema = agree_schema(fleet).schema
    assert not any(suspects_of(schema, *readings(9)))
    faults = [0, 0, 0], [101.3, 70, 0], [1100, 7000, -127]
    assert suspects_of(schema, *faults) == [["hpa", "lux"]] * 2 + [["hpa", "lux", "tilt"]]


@pytest.mark.parametrize("fault", [(1, 0, 1), (1, 1000, 1)], ids=["stuck at 0", "another unit"])
def test_a_faulty_device_does_not_make_its_fault_normal(fleet, fault):
    odd = readings(5) * fault
    schema = agree_schema(fleet | {"odd": survey(odd)}).schema
    assert suspects_of(schema, odd[0]) == [["lux"]]


def test_a_continued_model_trusts_its_old_rows_and_its_new_ones(fleet):
    first = agree_schema(fleet).schema
    in_the_hills = {name: survey(readings(n) - (60, 0, 0)) for n, name in enumerate(fleet)}
    later = agree_schema(in_the_hills, first).schema
    rows = [1013, 500, 0], [953, 500, 0]
    assert suspects_of(first, *rows) == [[], ["hpa"]]
    assert suspects_of(later, *rows) == [[], []]


def test_an_agent_that_gives_no_range_is_not_made_suspect(fleet):
    old = {name: replace(own, low=(), high=()) for name, own in fleet.items()}
    assert np.mean([bool(s) for s in suspects_of(agree_schema(old).schema, *readings(9))]) < 0.01


def test_on_dry_bean_sound_rows_pass_and_each_fault_of_each_sensor_is_found(shared_data):
    table = read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")
    test, *shares = np.array_split(np.random.default_rng(0).permutation(len(table)), 5)
    surveys = {str(n): hold_out(table.subset(own)).survey() for n, own in enumerate(shares)}
    suspects, x = Suspects(agree_schema(surveys).schema), table.subset(test).values(slice(None))

    assert suspects.marks(x).any(axis=1).mean() < 0.01
    for faulty in (x * np.nan, x * 0, x * 0 - 999, x * 0 - 1, x * 10, x / 10):
        assert suspects.marks(faulty).mean(axis=0).min() > 0.95
