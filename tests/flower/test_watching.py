"""The instruments of `bench peers`, `scale` and `session`, on programs whose cost is known."""

import sys

import psutil
import pytest

from edgefed.bench.instruments import Watch, take_turns
from edgefed.bench.peers.stock.task import StockTask
from edgefed.local.fleet import wait_until
from edgefed.local.processes import Processes
from edgefed_common.errors import EdgefedError

BURN = "import time\nwhile time.process_time() < 0.3: pass"


def python(processes, code):
    return processes.start("program", [sys.executable, "-c", code])


def test_a_tree_counts_children_that_have_ended_and_ends_those_that_have_not(tmp_path):
    holder = "import time; held = b'x' * 100_000_000; print('ready', flush=True); time.sleep(600)"
    with Processes(tmp_path) as processes:
        tree = python(
            processes,
            "import subprocess, sys\n"
            f"for code in {[BURN, BURN, holder]}: subprocess.run([sys.executable, '-c', code])",
        )
        wait_until(lambda: "ready" in tree.log(), "the last child")
        tree.note_memory()
        (child,) = psutil.Process(tree.process.pid).children()
        assert tree.cpu_seconds() >= 0.55
        assert 100 < tree.largest_process_mb < tree.all_processes_mb < 200

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(gone, "the child to end")


def test_a_failed_contender_ends_the_benchmark_with_its_words(tmp_path):
    with Processes(tmp_path) as processes:
        tree = python(processes, "raise SystemExit('no such model')")
        with pytest.raises(EdgefedError, match="no such model"):
            Watch(tmp_path / "metrics.csv", tree, [tree]).rounds(1, 2)


def test_accuracy_is_weighted_by_rows_and_a_lost_client_spoils_the_run(tmp_path):
    task = StockTask("", str(tmp_path / "metrics.csv"), 2, 2, 32, 0.05)
    with Processes(tmp_path) as processes:
        watch = Watch(tmp_path / "metrics.csv", python(processes, ""), [])
        task.note_round([(30, 1.0), (10, 0.0)])
        assert watch.accuracy(clients=2) == 0.75
        task.note_round([(30, 1.0)])
        with pytest.raises(EdgefedError, match="a client failed"):
            watch.accuracy(clients=2)


def test_contenders_take_turns_and_each_figure_is_a_median():
    readings = iter([1, 10, 100, 20, 2, 90])
    trials = dict.fromkeys("ab", lambda: {"ms": next(readings)})
    assert take_turns(trials, 3) == {"a": {"ms": 2}, "b": {"ms": 20}}
