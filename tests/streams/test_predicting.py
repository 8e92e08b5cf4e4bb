"""A trained front end, from training to `predict`, a pipe and the Python API."""

import csv
import io
import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy.io import wavfile

import edgefed
from edgefed.local.fleet import EDGEFED
from edgefed_common.data import DataOptions, read_table
from edgefed_common.data.pipe import Pipe
from edgefed_common.engine import chunks
from edgefed_common.litert import classify
from edgefed_common.prediction import Predictor
from edgefed_server.run_folder import RunFolder
from tests.streams.logs import write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("streams")]

HEADER = "time_ms,x,y,label"
QUICK = {"progress": False, "rounds": 6}


def motion(seed, step_ms=20, runs=("slow", "fast") * 3):
    """Two rhythms, which no single sample can tell apart."""
    random, rows = np.random.default_rng(seed), []
    for label in runs:
        for _ in range(320):
            wave = np.sin(len(rows) * {"slow": 0.3, "fast": 1.1}[label])
            rows.append((step_ms * len(rows), *random.normal(wave, 0.3, 2).round(3), label))
    return rows


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    for n in range(4):
        write(folder / f"pi{n}.csv", motion(n, 10 if n == 3 else 20), HEADER)
    return folder


@pytest.fixture(scope="module")
def run(logs, tmp_path_factory):
    test = write(tmp_path_factory.mktemp("test") / "test.csv", motion(9), HEADER)
    out = tmp_path_factory.mktemp("run")
    return edgefed.simulate(logs, out=out, partition="file", window=32, test_data=test, **QUICK)


def predictor(run, **keywords):
    return Predictor(RunFolder(run.path).model("float32"), RunFolder(run.path).schema(), **keywords)


def test_it_learns_what_rows_cannot_show_and_names_the_device_at_another_rate(run):
    assert run.summary["test_accuracy"]["int8"] > 0.98
    assert [*run.summary["left_out"]] == ["pi3"] and "100 Hz" in run.summary["left_out"]["pi3"]
    assert RunFolder(run.path).schema().front_end.sample_rate == 50


def test_predict_gives_the_model_what_training_did(run, tmp_path):
    path, folder = (
        write(tmp_path / "log.csv", motion(5, runs=["fast"]), HEADER),
        RunFolder(run.path),
    )
    ((x, _),) = chunks(read_table(path).rows(folder.schema()))
    assert run.probabilities(path) == pytest.approx(classify(folder.model("float32"), x), abs=1e-6)
    assert [answer["row"] for answer in run.answers(path)] == list(range(32, 321, 16))


@pytest.mark.parametrize("seed", range(3))
def test_the_answers_do_not_depend_on_how_the_rows_arrive(run, seed):
    rows, model = [row[1:3] for row in motion(5)[:500]], predictor(run)
    cuts = np.random.default_rng(seed).integers(0, 500, 60)
    parts = [answer for part in np.split(rows, np.sort(cuts)) for answer in model.predict(part)]
    assert parts == [pytest.approx(answer) for answer in run.answers(np.array(rows))]
    assert len(parts) == 30


def with_a_gap_and_two_series():
    rows = motion(5)[:300]
    del rows[100:110]
    return [(*row, "ab"[n >= 200]) for n, row in enumerate(rows)]


ENDS = [32, 48, 64, 80, 96, 132, 148, 164, 180, 196, 232, 248, 264, 280]


def test_a_gap_and_a_new_series_start_the_window_again(run, tmp_path):
    path = write(tmp_path / "log.csv", with_a_gap_and_two_series(), HEADER + ",who")
    line = [*EDGEFED, "predict", run.path]
    printed = subprocess.check_output([*line, path, "--series", "who"], text=True)
    answers = list(csv.DictReader(printed.splitlines()))
    assert [*answers[0]] == ["row", "prediction", "confidence"]
    assert [int(answer["row"]) for answer in answers] == ENDS
    assert [answer["row"] for answer in run.answers(pd.read_csv(path), series="who")] == ENDS


@pytest.mark.parametrize("lines_at_once", [1, 7, 60])
def test_so_they_do_in_a_pipe(run, tmp_path, lines_at_once):
    path = write(tmp_path / "log.csv", with_a_gap_and_two_series(), HEADER + ",who")
    lines = io.BytesIO(path.read_bytes())

    class Trickle:
        def read1(self, size):
            return b"".join(lines.readline() for _ in range(lines_at_once))

    pipe, model, rows = Pipe(Trickle()), predictor(run, options=DataOptions(series="who")), []
    while pipe.wait():
        for table in pipe.tables(model.schema, model.options):
            rows += [answer["row"] for answers in model.feed_table(table) for answer in answers]
    assert rows == ENDS


def test_rows_at_another_rate_are_refused(run, logs):
    with pytest.raises(edgefed.InputError, match=r"100 Hz.*50 Hz"):
        run.predict(logs / "pi3.csv")


@pytest.mark.parametrize(
    ("order", "words"),
    [
        (np.arange(320)[::-1], "back in time"),
        (np.random.default_rng(0).permutation(320), "back in time|Hz"),
        (np.arange(320).repeat(2), r"Hz.*50 Hz"),
    ],
    ids=["reversed", "shuffled", "doubled"],
)
def test_rows_that_are_out_of_order_get_no_answer(run, tmp_path, order, words):
    rows = motion(5)
    path = write(tmp_path / "log.csv", [rows[n] for n in order], HEADER)
    line = [*EDGEFED, "predict", run.path]
    done = subprocess.run([*line, path], text=True, capture_output=True, check=False)
    assert done.returncode == 2 and re.search(words, done.stderr)
    assert not done.stdout.splitlines()[1:]


def test_a_missing_sample_is_suspect_in_the_windows_that_hold_it_and_changes_no_class(run):
    x = np.array([row[1:3] for row in motion(5, runs=["slow"])])
    x[70, 1] = np.nan
    answers = run.answers(x, check=True)
    assert {a["row"]: a["suspect"] for a in answers if a["suspect"]} == {80: ["y"], 96: ["y"]}
    assert {answer["prediction"] for answer in answers} == {"slow"}


def test_a_continued_run_keeps_its_window_and_can_smooth_its_answers(run, logs, tmp_path):
    given = {"partition": "file", "model": run.path / "model.keras", "select": "last", **QUICK}
    with pytest.raises(edgefed.InputError, match="--window 32"):
        edgefed.simulate(logs, out=tmp_path, window=64, **given)
    plain, smooth = (
        edgefed.simulate(logs, out=tmp_path / str(count), smooth=count, **given) for count in (1, 3)
    )
    x = np.array([row[1:3] for row in motion(5)])
    expected = pd.DataFrame(plain.probabilities(x)).rolling(3, min_periods=1).mean()
    assert smooth.probabilities(x) == pytest.approx(expected.to_numpy(), abs=1e-6)
    assert smooth.summary["settings"]["window"] == 32


@pytest.mark.parametrize("level", [100, 3000])
def test_a_channel_far_from_zero_is_learnt_from_like_any_other(tmp_path, level):
    rows = [(t, x, y, level + x, label) for t, x, y, label in motion(0, runs=("slow", "fast") * 9)]
    path = write(tmp_path / "log.csv", rows, "time_ms,x,y,z,label")
    run = edgefed.simulate(path, out=tmp_path / "run", window=32, clients=2, **QUICK)
    schema = RunFolder(run.path).schema()
    x = np.concatenate([x for x, _ in chunks(read_table(path).rows(schema))])
    assert np.abs(x.mean(axis=0)).max() < 0.5 and x.std(axis=0).max() < 1.5
    assert run.summary["test_accuracy"]["int8"] > 0.95


def test_raw_samples_train_a_convolution(logs, tmp_path):
    run = edgefed.simulate(logs, out=tmp_path, partition="file", window=32, features="raw", **QUICK)
    assert run.summary["settings"]["model"] == "raw-cnn"
    assert run.summary["test_accuracy"]["int8"] > 0.95


def test_sounds_are_told_apart_by_their_mel_frames(tmp_path):
    random = np.random.default_rng(0)

    def beep(path, hertz, rate=8000):
        t = np.arange(random.integers(600, 1000)) / rate
        path.parent.mkdir(parents=True, exist_ok=True)
        wavfile.write(path, rate, np.int16(random.normal(9000 * np.sin(6.28 * hertz * t), 900)))
        return path

    for n in range(60):
        for name, hertz in (("low", 300), ("high", 1200)):
            beep(tmp_path / f"sounds/{name}/{n}.wav", hertz)
    given = {"out": tmp_path / "run", "label_from": "folder", "clients": 2, **QUICK}
    with pytest.raises(edgefed.InputError, match="--window"):
        edgefed.simulate(tmp_path / "sounds", **given)
    run = edgefed.simulate(tmp_path / "sounds", window=1024, **given)
    assert (run.summary["settings"]["model"], run.summary["test_accuracy"]["int8"]) == (
        "mel-cnn",
        1,
    )
    assert run.predict(beep(tmp_path / "new.wav", 1200)) == ["high"]
    line = [*EDGEFED, "predict", run.path, "-"]
    piped = subprocess.check_output(line, input=(tmp_path / "new.wav").read_bytes())
    assert [answer.split(b",")[1] for answer in piped.splitlines()] == [b"prediction", b"high"]
    with pytest.raises(edgefed.InputError, match="16,000 Hz"):
        run.predict(beep(tmp_path / "new.wav", 1200, 16_000))
