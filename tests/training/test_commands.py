"""`simulate`, `demo` and `predict`, as separate processes."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

EDGEFED = str(Path(sys.executable).with_name("edgefed"))
RUN_FILES = {
    *("model.keras", "model.float32.tflite", "model.float16.tflite", "model.int8.tflite"),
    *("model.json", "metrics.csv", "clients.csv", "curves.png", "report.html", "summary.json"),
}


def edgefed(*arguments, **options):
    command = [EDGEFED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture(scope="module")
def run(blobs_csv, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    done = edgefed(
        "simulate", "--data", blobs_csv, "--clients", 3, "--rounds", 6, "--epochs", 3, "--out", out
    )
    assert done.returncode == 0, done.stderr
    assert "round 6/6" in done.stderr
    assert "Completed after 6 rounds on blobs.csv" in done.stdout
    return out


def test_the_run_folder_is_as_documented(run):
    assert {path.name for path in run.iterdir()} == RUN_FILES
    header, *rows = csv.reader(io.StringIO((run / "metrics.csv").read_text()))
    assert ", ".join(header) == (
        "round, clients_ok, clients_failed, client_loss, client_accuracy, server_loss, "
        "server_accuracy, cpu_seconds, ram_mb, energy_joules, bytes_up, bytes_down, round_seconds"
    )
    assert [row[0] for row in rows] == list("0123456")
    assert {row[header.index("energy_joules")] for row in rows} == {""}
    summary = summary_of(run)
    assert (summary["data"]["name"], summary["data"]["rows"]) == ("blobs.csv", 600)
    assert summary["files"]["int8"]["test"]["rows"] == 120
    assert json.loads((run / "model.json").read_text())["features"] == list("abcdef")


@pytest.mark.parametrize("precision", ["float32", "float16", "int8"])
def test_predict_gives_a_line_a_row_and_keeps_a_formula_as_text(run, blobs_csv, precision):
    done = edgefed("predict", run, blobs_csv, "--precision", precision)
    header, *rows = csv.reader(io.StringIO(done.stdout))
    truth = ["ash", "birch", "'=1+1"] * 200
    assert header == ["prediction", "confidence"]
    assert sum(row[0] == label for row, label in zip(rows, truth, strict=True)) > 530
    assert all(1 / 3 <= float(confidence) <= 1 for _, confidence in rows)


def test_predict_names_a_column_that_is_on_another_scale(run, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b,c,d,e,f\n1,1.5,1,1,1,1\n1,1500,1,1,1,1\n")
    done = edgefed("predict", run, tmp_path / "rows.csv", check=True)
    assert len(done.stdout.splitlines()) == 3
    assert "in 1 row, column 'b' is over 50 deviations" in done.stderr


def test_a_mistyped_command_gets_a_suggestion():
    done = edgefed("server", "trian")
    assert (done.returncode, "did you mean 'train'?" in done.stderr) == (2, True)


def test_the_same_seed_gives_the_same_model_and_another_seed_another(run, blobs_csv, tmp_path):
    for seed, same in ((0, True), (1, False)):
        arguments = ("--clients", 3, "--rounds", 6, "--epochs", 3, "--seed", seed, "--overwrite")
        edgefed("simulate", "--data", blobs_csv, *arguments, "--out", tmp_path, check=True)
        for name in ("model.float32.tflite", "model.int8.tflite"):
            assert ((tmp_path / name).read_bytes() == (run / name).read_bytes()) == same


def test_an_existing_run_is_not_overwritten_unasked(run, blobs_csv):
    before = (run / "summary.json").read_bytes()
    done = edgefed("simulate", "--data", blobs_csv, "--out", run)
    assert (done.returncode, "--overwrite" in done.stderr) == (2, True)
    assert (run / "summary.json").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--data", "absent.csv"), "absent.csv"),
        (("--data", "dry-bean"), "dry-bean"),
        (("--label", "tre"), "did you mean 'tree'?"),
        (("--clients", 601), "more clients"),
        (("--model", "bean-cnm"), "did you mean 'bean-cnn'?"),
        (("--test-data", "absent.csv"), "absent.csv"),
    ],
)
def test_wrong_input_ends_with_one_message_and_no_folder(blobs_csv, tmp_path, arguments, message):
    environment = {**os.environ, "EDGEFED_CACHE": str(tmp_path / "cache")}
    done = edgefed(
        "simulate", "--data", blobs_csv, *arguments, "--out", tmp_path / "run", env=environment
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, message in line) == (2, True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("rate", [100, 1e9])
def test_a_diverging_learning_rate_ends_with_one_message(blobs_csv, tmp_path, rate):
    done = edgefed("simulate", "--data", blobs_csv, "--learning-rate", rate, "--out", tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("diverged") == 1
    assert "--learning-rate" in done.stderr.splitlines()[-1]
    assert "Warning" not in done.stderr
    assert summary_of(tmp_path)["status"] == "aborted"


def test_ctrl_c_keeps_the_best_model_so_far(blobs_csv, tmp_path):
    arguments = ["--rounds", "100000", "--early-stop-window", "0", "--out", tmp_path]
    command = [EDGEFED, "simulate", "--data", blobs_csv, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        next(line for line in process.stderr if " 8/100000" in line)
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    summary = summary_of(tmp_path)
    assert (process.returncode, summary["status"]) == (1, "aborted")
    assert summary["test_accuracy"]["int8"] > 0.8
    assert {path.name for path in tmp_path.iterdir()} >= RUN_FILES


def test_without_dry_bean_the_demo_says_so_and_names_the_digits_everywhere(tmp_path):
    done = edgefed("demo", cwd=tmp_path, check=True)
    run = tmp_path / "runs" / "demo"
    assert "digits instead" in done.stderr
    assert "on digits" in done.stdout
    assert "digits" in (run / "report.html").read_text()
    assert summary_of(run)["data"]["name"] == "digits"
    assert summary_of(run)["test_accuracy"]["int8"] > 0.9
