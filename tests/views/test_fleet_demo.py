import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from edgefed.local.fleet import EDGEFED, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.programs("make", "cc")]

DEMO = (*EDGEFED, "demo", "--fleet", "--out")


@contextmanager
def demo(tmp_path, **environment):
    """The demo in a process group of its own. It may leave no process and no scratch file."""
    scratch, log = tmp_path / "scratch", tmp_path / "stderr"
    scratch.mkdir()
    with (
        log.open("w") as errors,
        subprocess.Popen(
            [*DEMO, tmp_path / "run"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=os.environ | {"TMPDIR": str(scratch)} | environment,
            start_new_session=True,
            text=True,
        ) as process,
    ):
        try:
            yield process, log.read_text
            wait_until(lambda: not any(group_members(process.pid)), "its processes to end", 30)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert list(scratch.glob("edgefed-demo-*")) == []
    assert "Traceback" not in log.read_text()


def group_members(leader):
    for pid in psutil.pids():
        with suppress(ProcessLookupError, psutil.Error):
            if os.getpgid(pid) == leader and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                yield psutil.Process(pid).cmdline()


def wait_for(text, process, errors):
    wait_until(lambda: text in errors() or process.poll() is not None, text, 400)
    assert text in errors()


def test_in_a_pipe_it_trains_publishes_predicts_and_ends(tmp_path):
    with demo(tmp_path) as (process, errors):
        output, _ = process.communicate()
    assert process.returncode == 0, errors()

    assert re.search(r"prediction \d \(\d+%\), truly \d", output)
    right, rows = map(int, re.search(r"(\d+) of (\d+) right", output).groups())
    assert rows == pytest.approx(1797 / 5, abs=5)
    assert right / rows > 0.85
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert (summary["data"]["name"], summary["data"]["clients"]) == ("digits", 4)
    assert (tmp_path / "run" / "report.html").exists()


def test_killed_while_it_starts_it_takes_its_processes_along(tmp_path):
    with demo(tmp_path) as (process, errors):
        wait_for("Starting 4 agents", process, errors)
        wait_until(lambda: len(psutil.Process(process.pid).children()) > 2, "an agent")
        process.terminate()
        assert process.wait() == 1
    assert "interrupted" in errors()


def test_without_a_compiler_it_says_what_to_install_before_training(tmp_path):
    with demo(tmp_path, PATH=str(tmp_path), EDGEFED_CACHE=str(tmp_path / "c")) as (process, errors):
        assert process.wait() == 1
    assert re.search("apt install .*gcc.*libmbedtls-dev", errors())
    assert not (tmp_path / "run").exists()
