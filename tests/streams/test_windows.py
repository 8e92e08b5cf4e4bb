"""Where windows lie: within a run, at one rate, and on one side of the held-out rows."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from edgefed.partitions import parse_partition, partition, set_aside, set_groups_aside
from edgefed_common.data import DataOptions, DataSource, hold_out, read_table
from edgefed_common.data.table import Origin
from edgefed_common.data.write import write_csv
from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import Windowing
from tests.data.samples import said
from tests.streams.logs import numbers, sides, steady, windowed, write


def broken_logs(folder, random):
    """Runs that end for every reason. Gives each sample's run."""
    runs, rows, file, time, label, unit = [], [], 0, 0, 0, 0
    for run in range(25):
        for _ in range(random.integers(3, 200)):
            time += 20 + random.integers(-4, 5)
            rows.append((time, len(runs) + 0.5, random.random(), f"u{unit}", "ab"[label]))
            runs.append(run)
        match random.integers(6) if run < 24 else 0:
            case 0:
                write(folder / f"log{file}.csv", rows, "time_ms,n,wobble,unit,label")
                rows, file = [], file + 1
            case 1:
                time += random.choice([60, 5000, -1000])
            case 2:
                label = 1 - label
            case 3:
                unit += 1
            case _:
                rows.append((time := time + 20, -1, 0, f"u{unit}", ""))
    return np.array(runs)


@pytest.mark.parametrize("seed", range(15))
def test_no_window_spans_two_runs_or_shares_a_sample_with_the_other_side(tmp_path, seed):
    random = np.random.default_rng(seed)
    runs = broken_logs(tmp_path, random)
    window, stride = int(random.integers(2, 24)), int(random.integers(1, 30))
    holdout = [None, "tail"][seed % 2]
    training, held_out = sides(windowed(tmp_path, window, stride, series="unit", holdout=holdout))
    for side in (training, held_out):
        assert len(side) and (np.diff(side) == 1).all()
        assert (runs[side[:, 0]] == runs[side[:, -1]]).all()
    assert not np.intersect1d(training, held_out).size
    every, none = sides(windowed(tmp_path, window, stride, series="unit", holdout_share=0))
    lengths = np.bincount(runs)
    assert (len(every), len(none)) == (
        ((lengths[lengths >= window] - window) // stride + 1).sum(),
        0,
    )


def test_a_trained_sample_stays_so_as_its_log_grows(tmp_path):
    path = write(tmp_path / "log.csv", steady(3000))
    before, _ = sides(windowed(path, 16, 8))
    _, held_out = sides(windowed(write(path, steady(9000)), 16, 8))
    assert 0.04 < len(held_out) / (9000 / 8) < 0.12 and not np.intersect1d(before, held_out).size


def test_an_agents_ring_of_rows_gives_the_same_windows_as_memory(tmp_path):
    path, options = write(tmp_path / "log.csv", steady(1000)), DataOptions(max_rows=300)
    cached = DataSource(path, options, tmp_path / "cache").open("one").windowed(Windowing(16, 5))
    training, _ = sides(cached)
    assert training.min() >= 700 and (np.diff(training) == 1).all()
    assert training.tolist() == sides(windowed(path, 16, 5, max_rows=300))[0].tolist()


def test_a_window_longer_than_every_series_names_the_longest(tmp_path):
    path = write(tmp_path / "log.csv", steady(40) + steady(55, first=40, label="run"))
    with pytest.raises(InputError, match=r"--window 64 .*log.csv.* 55 rows"):
        windowed(path, 64, 32).survey()


def test_a_class_with_no_run_as_long_as_the_window_is_named(tmp_path):
    path = write(tmp_path / "log.csv", steady(400) + steady(20, first=400, label="fall"))
    assert said(windowed(path, 32, 16).survey(), "'fall'", "32")


def test_a_window_takes_its_last_rows_target_and_moves_back_to_a_row_with_one(tmp_path):
    rows = [(t, n, w, n * 2 if n % 25 == 9.5 else "") for t, n, w, _ in steady(200)]
    table = windowed(
        write(tmp_path / "log.csv", rows), 8, 4, "regression", holdout_share=0
    )._training
    assert numbers(table)[:, -1].tolist() == list(range(9, 200, 25))
    assert table.target_values(slice(None)).tolist() == list(range(19, 400, 50))


START = datetime(2026, 3, 1, 23, 59, 58)
CLOCKS = {
    "time_ms": lambda n: 20 * n,
    "millis": lambda n: 20 * n,
    "t": lambda n: n / 50,
    "timestamp": lambda n: 1_772_400_000_000_000_000 + 20_000_000 * n,
    "unix_time": lambda n: 1_772_400_000 + n // 50,
    "datetime": lambda n: (START + timedelta(seconds=n / 50)).isoformat(timespec="milliseconds"),
    "date": lambda n: f"{START + timedelta(seconds=n / 50):%d/%m/%Y %H:%M:%S.%f}",
    "Time": lambda n: f"{START + timedelta(seconds=n / 50):%H:%M:%S}",
}


@pytest.mark.parametrize("column", CLOCKS)
def test_the_rate_comes_from_any_kind_of_clock_and_none_shows_a_gap(tmp_path, column):
    rows = [(CLOCKS[column](n), *row[1:]) for n, row in enumerate(steady(2000))]
    path = write(tmp_path / "log.csv", rows, f"{column},n,wobble,label")
    survey = windowed(path, 100, 100, holdout_share=0).survey()
    assert (survey.sample_rate, survey.rows) == (pytest.approx(50, rel=0.03), 20)


def test_a_file_at_another_rate_is_passed_over_and_named(tmp_path):
    write(tmp_path / "a.csv", steady(500))
    write(tmp_path / "b.csv", steady(200, step_ms=10, first=500))
    data = windowed(tmp_path, 10, 10, holdout_share=0)
    assert sides(data)[0].max() == 499 and said(data.survey(), "200 rows", "100 Hz", "50 Hz")


def test_a_flag_that_contradicts_the_clock_is_refused(tmp_path):
    path = write(tmp_path / "log.csv", steady(500))
    with pytest.raises(InputError, match=r"50 Hz.*--sample-rate"):
        windowed(path, 10, 10, sample_rate=200).survey()
    assert windowed(path, 10, 10, sample_rate=200, drop=("time_ms",)).survey().sample_rate == 200


@pytest.mark.parametrize("how", ["iid", "dirichlet:1", "classes:1"])
def test_a_simulation_deals_out_stretches_that_hold_windows(tmp_path, how):
    rows = steady(4000) + steady(4000, first=4000, label="run")
    shared, test = set_aside(read_table(write(tmp_path / "log.csv", rows)), 0, window=20)
    parts = [test, *partition(shared, parse_partition(how), 4, 0, window=20).values()]
    everything = DataOptions(holdout_share=0)
    cut = [sides(hold_out(part, everything).windowed(Windowing(20, 20)))[0] for part in parts]
    assert all((np.diff(own) == 1).all() for own in cut)
    assert len(np.unique(np.concatenate(cut))) == 20 * sum(map(len, cut)) > 0.9 * 8000
    assert len(test) == pytest.approx(1600, rel=0.15)


def test_a_split_file_keeps_its_stretches_apart(tmp_path):
    rows = [row[1:] for row in steady(4000)]
    table = read_table(write(tmp_path / "log.csv", rows, "n,wobble,label"))
    part = partition(table, parse_partition("iid"), 3, 0, window=10)["client-1"]
    write_csv(part, tmp_path / "part.csv", numbered_series=True)
    training, _ = sides(windowed(tmp_path / "part.csv", 10, 3, series="series"))
    assert len(training) > 300 and (np.diff(training) == 1).all()


def test_files_and_folders_become_named_clients_and_whole_test_groups(tmp_path):
    for n, name in enumerate(f"{who}/day{day}.csv" for who in "abcde" for day in (1, 2)):
        write(tmp_path / name, steady(50, first=50 * n))
    table = read_table(tmp_path, group_by=Origin.FOLDER)
    assert [*partition(table, parse_partition("file"), None, 0)][:3] == [
        "a/day1",
        "a/day2",
        "b/day1",
    ]
    shared, test, (name,) = set_groups_aside(table, Origin.FOLDER, 3)
    first = 100 * "abcde".index(name)
    assert sorted(numbers(test).tolist()) == list(range(first, first + 100))
    assert {*partition(shared, parse_partition("folder"), None, 0), name} == set("abcde")


@pytest.mark.parametrize(("tick_ms", "step_ms"), [(100, 20), (1000, 20), (20, 10)])
def test_a_clock_that_is_coarser_than_the_samples_is_no_feature(tmp_path, tick_ms, step_ms):
    rows = [(t // tick_ms * tick_ms, *rest) for t, *rest in steady(2000, step_ms)]
    survey = windowed(write(tmp_path / "log.csv", rows), 100, 100, holdout_share=0).survey()
    assert survey.features == ("n", "wobble")
    assert (survey.sample_rate, survey.rows) == (pytest.approx(1000 / step_ms, rel=0.03), 20)


def test_a_log_with_its_newest_row_first_gives_no_windows_that_run_backwards(tmp_path):
    with pytest.raises(InputError, match="back in time"):
        windowed(write(tmp_path / "log.csv", steady(500)[::-1]), 10, 10).survey()


def test_a_time_that_is_out_of_order_is_named(tmp_path):
    rows = [steady(1, first=n)[0] for n in np.random.default_rng(0).permutation(500)]
    assert said(read_table(write(tmp_path / "log.csv", rows)), "'time_ms'", "sort", "--drop")
