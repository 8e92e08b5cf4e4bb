import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgefed_server.records import RoundRecord
from edgefed_server.report import figures
from edgefed_server.report.charts import Series, lay_out
from edgefed_server.report.curves import learning_curves

VALUES = st.lists(st.none() | st.floats(min_value=0, width=32) | st.just(float("nan")), max_size=30)


def test_points_sit_where_the_axes_say():
    chart = lay_out("", [Series("", {0: 50.0, 2: 75.0, 4: 100.0})], 4, unit="%")
    assert chart.lines[0].pieces == [[(0, 1), (0.5, 0.5), (1, 0)]]
    assert (chart.y_ticks[0], chart.y_ticks[-1]) == ((1, "50%"), (0, "100%"))


def test_a_round_that_was_not_measured_leaves_a_gap():
    chart = lay_out("", [Series("", {0: 1.0, 1: 2.0, 2: None, 3: 1.0})], 3)
    assert [len(piece) for piece in chart.lines[0].pieces] == [2, 1]


def test_a_loss_that_diverged_gets_a_logarithmic_axis():
    chart = lay_out("", [Series("", {0: 1.0, 1: 100.0, 2: 10_000.0})], 2)
    assert [y for _, y in chart.lines[0].pieces[0]] == [1, 0.5, 0]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(VALUES, st.booleans())
@example([-1e-9, -1e-9], False)
@example([0.0, -1e-9], True)
def test_any_values_stay_inside_the_chart_with_few_distinct_ticks(values, from_zero):
    chart = lay_out("", [Series("", dict(enumerate(values)))], len(values), from_zero=from_zero)
    finite = [value for value in values if value is not None and value < float("inf")]
    if not finite:
        assert chart is None
        return
    points = [point for piece in chart.lines[0].pieces for point in piece]
    assert len(points) == len(finite)
    assert all(-1e-6 <= share <= 1 + 1e-6 for point in points for share in point)
    for ticks in (chart.x_ticks, chart.y_ticks):
        assert 2 <= len({tick.label for tick in ticks}) == len(ticks) <= 8


@pytest.mark.parametrize(
    ("write", "value", "expected"),
    [
        (figures.figure, 0.2, "0.200"),
        (figures.figure, 99.97, "100"),
        (figures.figure, 12345.6, "12,346"),
        (figures.size, 9912, "9.91 kB"),
        (figures.duration, 0.0078, "7.80 ms"),
        (figures.duration, 119.7, "2 min 0 s"),
        (figures.duration, 7260, "2 h 1 min"),
        (figures.percent, 0, "0.0%"),
        (figures.percent, None, "\N{EN DASH}"),
    ],
)
def test_numbers_are_written_for_people(write, value, expected):
    assert write(value) == expected


def test_a_very_long_run_is_thinned_and_still_ends_at_its_last_round():
    nothing = {"clients_ok": 1, "clients_failed": 0, "bytes_up": 0, "bytes_down": 0}
    rounds = [RoundRecord(round=n, client_loss=1, round_seconds=1, **nothing) for n in range(9999)]
    (chart,) = learning_curves(rounds, [], 0, None)
    xs = [x for x, _ in chart.lines[0].pieces[0]]
    assert 1000 <= len(xs) <= 2000
    assert xs == sorted(xs)
    assert xs[-1] == 1
