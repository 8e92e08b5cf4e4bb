import gzip
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from edgefed_common.data import DataOptions, DataSource, read_table
from edgefed_common.data.columns import convert
from edgefed_common.data.logs import cache, snapshot
from edgefed_common.errors import EdgefedError, InputError
from tests.data.samples import said, unscaled

HEADER = "a,b,label\n"
SCHEMA = unscaled("ab", "xy")


def lines(numbers):
    return "".join(f"{n / 1024},{n % 7 + 0.5},{'xy'[n % 2]}\n" for n in numbers)


def numbers_in(rows):
    return (rows.take(np.arange(len(rows)))[0][:, 0] * 1024).astype(int).tolist()


def everything(data):
    return sorted(numbers_in(data.training(SCHEMA)) + numbers_in(data.held_out(SCHEMA)))


class Device:
    """Each `open` is by an agent that has just started."""

    def __init__(self, folder):
        self.logs, self.cache = folder / "logs", folder / "cache"
        self.logs.mkdir()
        self._clock = itertools.count(1_000_000)

    def append(self, text, name="log.csv"):
        with (self.logs / name).open("ab") as file:
            file.write(text if isinstance(text, bytes) else text.encode())
        os.utime(self.logs / name, (now := next(self._clock), now))

    def rotate(self, name):
        content = (self.logs / "log.csv").read_bytes()
        self.append(gzip.compress(content) if name.endswith(".gz") else content, name)
        (self.logs / "log.csv").unlink()

    def open(self, session, pattern="", cache_bytes=1 << 20, **options):
        path = self.logs / pattern
        return DataSource(path, DataOptions(**options), self.cache, cache_bytes).open(session)

    def stored(self):
        return {p.name: (p.stat().st_mtime_ns, p.stat().st_size) for p in self.cache.iterdir()}


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path)
    device.append(HEADER + lines(range(100)))
    return device


def test_a_session_keeps_its_snapshot_through_appends_and_restarts(device):
    device.open("monday")
    device.append(lines(range(100, 150)))

    assert everything(device.open("tuesday")) == list(range(150))
    assert everything(device.open("monday")) == list(range(100))


def test_torn_and_unlabelled_lines_are_counted_and_passed_over(device):
    device.append("0.7,1\0\0\0\0" + lines([100]) + "0.5,1.5,\n0.5,1.5,?\n")
    device.append("0.5,1.5,x" + lines([999]) + '0.5,1.5,"x\n' + HEADER + lines([101]) + "0.5,1.5,y")

    data = device.open("monday")

    assert everything(data) == list(range(102))
    assert said(data.survey(), "NUL", "1 line", "line 102")
    assert said(data.survey(), "'label'", "2 rows", "line 103")
    assert said(data.survey(), "cells", "line 105")
    assert said(data.survey(), "quote", "line 106")
    assert said(data.survey(), "line end", "line 109")


def test_a_line_that_ends_in_half_a_character_leaves_the_encoding_alone(device):
    device.append("0.5,1.5,é\n0.5,1.5,é".encode()[:-1])

    assert "é" in device.open("monday", holdout_share=0).survey().class_counts


@pytest.mark.parametrize("pattern", ["", "log.csv*"])
@pytest.mark.parametrize("rule", ["random", "blocks", "tail"])
def test_no_trained_row_is_ever_held_out_as_logs_grow_rotate_and_expire(device, pattern, rule):
    trained = set()
    for day in range(1, 9):
        data = device.open(f"day {day}", pattern, holdout=rule, max_rows=250)
        assert everything(data) == list(range(max(0, 100 * day - 250), 100 * day))
        held = numbers_in(data.held_out(SCHEMA))
        assert held and not trained & set(held)
        trained.update(numbers_in(data.training(SCHEMA)))
        if day % 2 == 0:
            device.rotate(f"log.csv.{20 - day}" + ".gz" * (day % 4 == 0))
            device.append(HEADER * (day != 4))
        if day == 6:
            (device.logs / "log.csv.18").unlink()
        device.append(lines(range(100 * day, 100 * day + 100)))


def test_rare_events_keep_their_side_as_logs_grow_rotate_and_are_cut_to_the_newest(device):
    (device.logs / "log.csv").write_text(HEADER)
    trained, events = set(), set()
    for day in range(12):
        numbers = range(130 * day, 130 * day + 130)
        events.update(numbers[31:38])
        device.append("".join(f"{n / 1024},0.5,{'xy'[n in events]}\n" for n in numbers))
        data = device.open(f"day {day}", holdout="blocks", max_rows=600)
        held = set(numbers_in(data.held_out(SCHEMA)))
        assert not held & trained and (held & events or not day)
        trained.update(numbers_in(data.training(SCHEMA)))
        if day % 4 == 3:
            device.rotate(f"log.csv.{20 - day}")


@pytest.mark.parametrize("rule", ["random", "blocks"])
def test_labelling_old_rows_later_moves_no_other_row(device, rule):
    rows = lines(range(500)).splitlines(keepends=True)
    early = (row[:-2] + "\n" if n % 3 == 1 else row for n, row in enumerate(rows))
    (device.logs / "log.csv").write_text(HEADER + "".join(early))
    trained = numbers_in(device.open("monday", holdout=rule).training(SCHEMA))

    (device.logs / "log.csv").write_text(HEADER + "".join(rows))

    assert not set(trained) & set(numbers_in(device.open("tuesday", holdout=rule).held_out(SCHEMA)))


@pytest.mark.parametrize("clock_s", [100, 1_700_000_000])
@pytest.mark.parametrize(
    "names",
    [
        ["pump.csv.10.gz", "pump.csv.2", "pump.csv"],
        ["pump.2.csv", "pump.1.csv", "pump.csv"],
        ["pump.csv-20260228", "pump.csv-20260301.gz", "pump.csv"],
        ["LOG9.CSV", "LOG10.CSV", "LOG11.CSV"],
        ["2026-02-28.csv", "2026-03-01.csv", "1970-01-01.csv"],
    ],
)
def test_the_newest_rows_are_kept_when_the_clock_starts_in_the_past(device, names, clock_s):
    (device.logs / "log.csv").unlink()
    times = [1_772_000_000, 1_772_100_000, clock_s]
    for n, (name, written) in enumerate(zip(names, times, strict=True)):
        device.append(HEADER + lines(range(100 * n, 100 * n + 100)), name)
        os.utime(device.logs / name, (written, written))

    assert everything(device.open("monday", max_rows=150)) == list(range(150, 300))
    table = read_table(device.logs, DataOptions(max_rows=150))
    assert numbers_in(table.rows(SCHEMA)) == list(range(150, 300))


def test_files_whose_names_show_no_order_go_by_their_times(device):
    (device.logs / "log.csv").unlink()
    for n, (name, written) in enumerate(
        {"fri": 1.6e9, "sat": 1.7e9, "mon": 1.75e9, "boot": 9}.items()
    ):
        device.append(HEADER + lines(range(20 * n, 20 * n + 20)), f"{name}.csv")
        os.utime(device.logs / f"{name}.csv", (written, written))

    assert everything(device.open("monday", max_rows=50)) == list(range(30, 80))


def test_a_renamed_file_gets_its_new_class_and_not_the_cached_one(device):
    assert list(device.open("monday", label_from="file").survey().class_counts) == ["log"]
    (device.logs / "log.csv").rename(device.logs / "idle.csv")

    assert list(device.open("tuesday", label_from="file").survey().class_counts) == ["idle"]
    assert list(device.open("monday", label_from="file").survey().class_counts) == ["log"]


def test_a_table_that_another_version_cached_is_read_again(device, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(cache, "_FORMAT", 1)
        released.setattr(convert, "numbers", lambda cells, *_: np.zeros(len(cells)))
        assert not any(everything(device.open("monday")))

    assert everything(device.open("monday")) == list(range(100))


def test_a_file_that_is_being_rotated_does_not_stop_the_others(device):
    device.append(gzip.compress(lines(range(900)).encode())[:-30], "log.csv.1.gz")
    device.append("", "log.csv.2")
    device.append(HEADER, "log.csv.3")

    data = device.open("monday")

    assert everything(data) == list(range(100))
    assert said(data.survey(), "log.csv.1.gz", "damaged")


def test_a_log_that_is_cut_during_the_reading_is_read_again(device, monkeypatch):
    real = snapshot.reading_of

    def rotate_first(*arguments):
        monkeypatch.undo()
        (device.logs / "log.csv").write_text(HEADER + lines(range(5)))
        return real(*arguments)

    monkeypatch.setattr(snapshot, "reading_of", rotate_first)

    assert everything(device.open("monday")) == list(range(5))


@pytest.mark.parametrize("suffix", ["rows", "table"])
@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_a_damaged_cache_is_rebuilt_to_the_same_snapshot(device, suffix, damage):
    device.append("0.5,1")
    survey = device.open("monday").survey()
    device.append(".5,x\n" + lines(range(100, 2000)))
    device.rotate("log.csv.1.gz")
    device.append(HEADER + lines(range(2000, 2010)))
    (path,) = device.cache.glob(f"*.{suffix}")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink()
    if damage != "delete":
        path.write_bytes(content if damage == "flip" else content[:20])

    assert device.open("monday").survey() == survey


def test_a_session_whose_rows_are_gone_goes_on_with_new_ones(device, caplog):
    device.open("monday")
    next(device.cache.glob("*.rows")).unlink()
    (device.logs / "log.csv").write_text(HEADER + lines(range(7, 20)))

    assert everything(device.open("monday")) == list(range(7, 20))
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_rounds_and_restarts_write_nothing_and_unchanged_logs_are_converted_once(device):
    device.open("monday")
    before = device.stored()

    everything(device.open("monday"))
    assert device.stored() == before
    device.open("tuesday")
    assert [name.split(".")[1] for name, _ in device.stored().items() - before.items()] == [
        "session"
    ]


def test_the_cache_keeps_the_newest_rows_under_its_cap_and_levels_off(device):
    for day in range(1, 41):
        data = device.open(f"day {day}", cache_bytes=20 * 600)
        assert sum(path.stat().st_size for path in device.cache.glob("*.rows")) <= 20 * 600
        device.append(lines(range(80 + 20 * day, 100 + 20 * day)))

    assert everything(data) == list(range(280, 880))
    assert said(data.survey(), "600", "880")
    assert len(device.stored()) == 32 + 2


def test_a_full_disk_is_one_message_and_leaves_nothing_behind(device, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)

    with pytest.raises(EdgefedError, match=r"No space left on device.*--max-rows"):
        device.open("monday")
    assert not device.stored()


def test_logs_without_rows_say_so(device):
    (device.logs / "log.csv").write_text("")

    with pytest.raises(InputError, match=r"logs.*empty"):
        device.open("monday")
    with pytest.raises(InputError, match=r"\*\.tsv"):
        device.open("monday", "*.tsv")


def test_an_agent_reads_without_the_heavy_libraries(device):
    program = (
        "import sys, pathlib, edgefed_common.data_flags\n"
        "assert 'numpy' not in sys.modules\n"
        "from edgefed_common.data import DataOptions, DataSource\n"
        "DataSource(sys.argv[1], DataOptions(), pathlib.Path(sys.argv[2])).open('s').survey()\n"
        "print(*{'pandas', 'scipy', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    )

    output = subprocess.check_output([sys.executable, "-c", program, device.logs, device.cache])

    assert output.split() == []
