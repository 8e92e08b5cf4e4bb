import json
import re
import signal
import statistics
import subprocess
from subprocess import PIPE

import numpy as np
import psutil
import pytest
from PIL import Image

from edgefed.experiments.folder import SweepFolder
from edgefed.experiments.sweep import run_sweep
from edgefed.experiments.sweep_file import read_sweep
from edgefed.local.fleet import EDGEFED, wait_until
from edgefed.partitions import set_aside
from edgefed_common.data import read_table
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.litert import classify
from edgefed_server.run_folder import RunFolder
from tests.experiments.conftest import edgefed, results, write_blobs
from tests.firmware.oracle import tflite_micro_outputs

pytestmark = pytest.mark.slow

SMALL = """
[settings]
data = "blobs.csv"
clients = 2
rounds = 2
"""


def sweep(path, jobs=1):
    return run_sweep(read_sweep(path), path.parent / "out", jobs)


def test_a_sweep_gives_what_simulate_gives_as_a_csv_a_table_and_plots(sweep_file, tmp_path):
    path = sweep_file(f"seeds = 2\n{SMALL}[grid]\nlearning_rate = [0.01, 0.1]")
    table, missing = sweep(path, jobs=2)
    out, rows = tmp_path / "out", results(tmp_path / "out")
    assert not missing
    assert [(row["learning_rate"], row["seed"]) for row in rows] == [
        ("0.01", "0"), ("0.01", "1"), ("0.1", "0"), ("0.1", "1"),
    ]  # fmt: skip

    flags = ("--clients", 2, "--rounds", 2, "--learning-rate", 0.01, "--seed", 1)
    edgefed("simulate", "--data", tmp_path / "blobs.csv", *flags, "--out", tmp_path / "alone")
    alone = RunFolder(tmp_path / "alone")
    assert RunFolder(out / rows[1]["run"]).model("int8") == alone.model("int8")
    assert float(rows[1]["test_accuracy"]) == pytest.approx(
        alone.summary().test_accuracy["float32"]
    )
    assert rows[1]["energy_joules"] == rows[1]["epsilon"] == ""

    percent = [100 * float(row["test_accuracy"]) for row in rows[:2]]
    assert f"{statistics.mean(percent):.2f} ± {statistics.stdev(percent):.2f}" in table
    assert (out / "table.md").read_text() == table
    index = json.loads((out / "sweep.json").read_text())
    assert (index["format"], index["versions"]["numpy"]) == (1, np.__version__)
    assert index["data"][0]["sha256"] == rows[0]["data_sha256"] == alone.summary().data.sha256
    for name in ("measures.png", "curves.png"):
        assert np.asarray(Image.open(out / name)).std() > 5


def test_a_killed_sweep_leaves_no_process_and_goes_on_where_it_was(sweep_file, tmp_path):
    path, out = sweep_file(f"seeds = 1\n{SMALL}[grid]\nepochs = [1, 1000000]"), tmp_path / "out"
    with subprocess.Popen([*EDGEFED, "sweep", path, "--out", out, "--jobs", "1"]) as first:
        try:
            wait_until(lambda: len(list(out.glob("runs/*/metrics.csv"))) == 2, "the second run")
            children = psutil.Process(first.pid).children(recursive=True)
            with pytest.raises(EdgefedError, match="another sweep is writing"):
                sweep(path)
        finally:
            first.send_signal(signal.SIGKILL)

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(ended, children)), "its processes to end")
    (done,) = out.glob("runs/*/result.json")
    written = done.stat().st_mtime_ns
    assert sweep(sweep_file(f"seeds = 1\n{SMALL}[grid]\nepochs = [1, 2]"))[1] == 0
    assert done.stat().st_mtime_ns == written
    assert [row["epochs"] for row in results(out)] == ["1", "2"]


def test_a_half_written_run_is_done_again(sweep_file, tmp_path):
    path = sweep_file(f"seeds = 1\n{SMALL}")
    table, _ = sweep(path)
    (result,) = tmp_path.glob("out/runs/*/result.json")
    result.write_text("{")
    (result.parent / "metrics.csv").write_text("round\n0\n0\n")
    assert sweep(path) == (table, 0)
    assert [record.round for record in RunFolder(result.parent).rounds()] == [0, 1, 2]


def test_changed_data_is_run_afresh_and_the_old_results_are_kept(sweep_file, tmp_path, caplog):
    path = sweep_file(f"seeds = 1\n{SMALL}")
    sweep(path)
    (old,) = results(tmp_path / "out")
    write_blobs(tmp_path / "blobs.csv", seed=5)
    sweep(path)
    (new,) = results(tmp_path / "out")
    assert new["data_sha256"] != old["data_sha256"]
    assert new["test_loss"] != old["test_loss"]
    assert (tmp_path / "out" / old["run"] / "model.keras").is_file()
    assert "1 run with other" in caplog.text


def test_a_diverged_run_is_marked_and_one_that_dies_stops_no_other(sweep_file, tmp_path):
    cases = """
        [cases]
        "=long|<b>" = { epochs = 1000000 }
        "=wild" = { learning_rate = 1e9 }
        "$sound$" = {}
    """
    path, out = sweep_file(f"seeds = 1\n{SMALL}{cases}"), tmp_path / "out"
    line = [*EDGEFED, "sweep", path, "--out", out, "--jobs", "1"]
    with subprocess.Popen(line, stdout=PIPE, stderr=PIPE, text=True) as process:
        try:
            wait_until(lambda: list(out.glob("runs/*/metrics.csv")), "the first run")
            (worker,) = (w for c in psutil.Process(process.pid).children() for w in c.children())
            worker.kill()
            table, progress = process.communicate()
        finally:
            process.kill()
    assert process.returncode == 1
    assert "its process died" in progress
    assert "1 run has not finished" in progress
    assert r"1 of 1 run missing: =long\|\<b\>." in table
    assert re.search("1 diverged.*=wild", table)
    assert [(row["case"], row["status"]) for row in results(tmp_path / "out")] == [
        ("'=wild", "diverged"), ("$sound$", "completed"),
    ]  # fmt: skip


def test_a_case_starts_from_the_model_of_another(sweep_file, tmp_path):
    cases = '[cases]\nmore = { start_from = "base" }\nbase = { select = "last" }'
    sweep(sweep_file(f"seeds = [4]\n{SMALL}{cases}"), jobs=2)
    more, base = (
        RunFolder(tmp_path / "out" / r["run"]).rounds() for r in results(tmp_path / "out")
    )
    assert more[0].server_loss == pytest.approx(base[-1].server_loss, rel=1e-5)
    assert more[0].server_loss < base[0].server_loss


def test_the_extra_scores_are_those_of_the_exported_files(sweep_file, tmp_path):
    measures = 'measures = ["micro_accuracy", "last5_all_rows_accuracy"]'
    sweep(sweep_file(f'seeds = 1\n{measures}\n{SMALL}select = "last"\n[grid]\nrounds = [1]'))
    (row,) = results(tmp_path / "out")
    run, table = RunFolder(tmp_path / "out" / row["run"]), read_table(tmp_path / "blobs.csv")

    x, y = table.rows(run.schema()).take(np.arange(600))
    right = classify(run.model("float32"), x).argmax(axis=1) == y
    assert float(row["last5_all_rows_accuracy"]) == pytest.approx(right.mean())
    assert run.summary().files["float32"].test.rows == 120

    from ai_edge_litert.interpreter import Interpreter

    x, y = set_aside(table, 0)[1].rows(run.schema()).take(np.arange(120))
    scale, zero = Interpreter(model_content=run.model("int8")).get_input_details()[0][
        "quantization"
    ]
    levels = np.clip(np.rint(x / np.float32(scale)) + zero, -128, 127).astype(np.int8)
    right = tflite_micro_outputs(run.model("int8"), levels).argmax(axis=1) == y
    assert float(row["micro_accuracy"]) == pytest.approx(right.mean())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "mine", "is not empty and holds no sweep"),
        ("sweep.json", '{"format": 2}', "newer edgefed"),
        ("sweep.json", "{", "is damaged"),
    ],
)
def test_a_folder_that_is_not_ours_is_left_alone(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        SweepFolder(tmp_path).check()
