import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgefed_common.data import DataOptions, hold_out, table_from_arrays
from edgefed_common.data.survey import flaw
from tests.data.samples import arrays_of, labels_of, read_text, text_of, unscaled

SCHEMA = unscaled(["a"], "01")


def numbered(count):
    """Row n has the value n / 1024."""
    return table_from_arrays(np.arange(count)[:, None] / 1024, np.arange(count) % 2, ["a"])


def numbers_in(rows):
    return (rows.take(np.arange(len(rows)))[0][:, 0] * 1024).astype(int).tolist()


@pytest.mark.parametrize("rule", ["random", "blocks", "tail"])
def test_a_tenth_is_held_out_and_every_row_is_on_one_side(rule):
    data = hold_out(numbered(5100), DataOptions(holdout=rule))
    training, held = numbers_in(data.training(SCHEMA)), numbers_in(data.held_out(SCHEMA))

    assert sorted(training + held) == list(range(5100))
    assert len(held) == pytest.approx(510, abs=60)
    runs = 1 + np.count_nonzero(np.diff(held) > 1)
    assert {"random": runs > 400, "blocks": 5 < runs < 15, "tail": held[0] == 4590}[rule]


def test_rows_with_timestamps_are_held_out_in_blocks(tmp_path):
    rows = ([f"10:{n // 60:02}:{n % 60:02}", n / 1024, n % 2] for n in range(140))
    table = read_text(tmp_path, text_of([["Time", "a", "label"], *rows]))

    held = numbers_in(hold_out(table).held_out(SCHEMA))

    assert held == [18, 19, *range(56, 60), *range(132, 140)]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.sampled_from(["random", "blocks", "tail"]),
    st.integers(1, 400),
    st.integers(1, 3000),
    st.floats(0, 0.9),
)
def test_appending_never_holds_out_a_row_that_was_trained_on(rule, before, added, share):
    options = DataOptions(holdout=rule, holdout_share=share)

    trained = numbers_in(hold_out(numbered(before), options).training(SCHEMA))
    held = numbers_in(hold_out(numbered(before + added), options).held_out(SCHEMA))

    assert trained and not set(trained) & set(held)


def log_of(events, rows):
    """Rows of class 0, but for events given as (class, first row, rows)."""
    y = np.zeros(rows, int)
    for label, start, length in events:
        y[start : start + length] = label
    return table_from_arrays(np.arange(rows)[:, None] / 1024, y, ["a"])


def sides(table):
    data, schema = hold_out(table, DataOptions(holdout="blocks")), unscaled("a", "0123")
    return numbers_in(data.training(schema)), numbers_in(data.held_out(schema))


def test_a_class_of_a_few_short_events_is_on_both_sides():
    # The file's own blocks miss class 1, and one of them holds all of class 2.
    table = log_of([(1, 700, 12), (1, 1500, 25), (1, 3000, 18), (2, 2430, 60)], 4000)

    held = np.array(sides(table)[1])

    labels = np.array(labels_of(table))[held]
    assert held[labels == "1"].tolist() == [708, 709, 3009, 3010, 3011, 3012]
    assert 4 <= np.count_nonzero(labels == "2") <= 15
    released = [(18, 20), (56, 60), (132, 140), (284, 300), (588, 620), (1196, 1260)]
    released += [(2412, 2430), (2490, 2540), (3692, 3820)]
    assert held[labels == "0"].tolist() == [n for block in released for n in range(*block)]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(20, 3000), st.integers(1, 300)), max_size=8),
    st.integers(1, 3000),
)
def test_whatever_its_events_a_log_holds_out_each_class_and_moves_no_row(events, before):
    table = log_of(events, 3000)

    training, held = sides(table)

    assert sides(log_of(events, before))[1] == [row for row in held if row < before]
    for label in np.flatnonzero(np.bincount(table.labels) >= 20):
        assert label in table.labels[held] and label in table.labels[training]


def test_equal_rows_fall_on_both_sides():
    table = table_from_arrays(np.ones((1000, 1)), [0] * 1000)

    assert 60 < hold_out(table).survey().held_out_rows < 140


def test_the_survey_describes_the_training_rows_alone_however_large_the_mean():
    random = np.random.default_rng(0)
    x = (random.normal([1e6, 0, 0], [1, 5, 0], (100_000, 3)) + np.array([0, 0, 0.1])).astype(
        np.float32
    )
    x[::4, 1] = np.nan
    x[90_000:] = 1e9
    table = table_from_arrays(x, np.arange(100_000) // 30_000)

    survey = hold_out(table, DataOptions(holdout="tail")).survey()

    training = x[:90_000].astype(np.float64)
    assert survey.class_counts == {"0": 30_000, "1": 30_000, "2": 30_000}
    assert survey.present == (1, 0.75, 1)
    np.testing.assert_allclose(survey.mean, np.nanmean(training, axis=0), rtol=1e-9)
    np.testing.assert_allclose(survey.variance, np.nanvar(training, axis=0), rtol=1e-9)
    assert survey.variance[2] == 0


def test_training_limits_a_wild_value_and_ignores_a_sensor_stuck_on_one():
    table = table_from_arrays([[1, -999], [65535, -999]] * 5, [0, 1] * 5, ["a", "b"])
    data = hold_out(table, DataOptions(holdout="tail"))
    schema = unscaled("ab", "01")

    assert arrays_of(data.training(schema))[0][:2].tolist() == [[1, 0], [50, 0]]
    assert arrays_of(data.held_out(schema))[0].tolist() == [[65535, -999]]


@pytest.mark.parametrize(
    ("text", "label", "expected"),
    [
        ("a,site,Fault\n0.5,lab,x\n0.7,hall,y\n", None, ("Fault", False)),
        ("a,site,Fault\n0.5,lab,x\n0.7,hall,y\n", "SITE", ("site", True)),
        ("0.5,x\n0.7,y\n", None, (None, False)),
    ],
)
def test_the_survey_names_the_label_column_and_who_chose_it(tmp_path, text, label, expected):
    survey = hold_out(read_text(tmp_path, text, DataOptions(label=label))).survey()

    assert (survey.label, survey.label_given) == expected
    assert flaw(survey) is None
    assert flaw(replace(survey, label="x" * 201)) and flaw(replace(survey, label=""))
    assert hold_out(numbered(5)).survey().label is None
