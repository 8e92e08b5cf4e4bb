"""`edgefed bench data`: how reading scales, and an agent's memory on a large file."""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from edgefed.figures import show
from edgefed.local.fleet import LocalFleet
from edgefed.local.processes import cpu_seconds
from edgefed_common.commands import json_option
from edgefed_common.data import DataOptions, DataSource
from edgefed_common.errors import EdgefedError
from edgefed_common.files import cache_folder
from edgefed_common.settings import Settings

log = logging.getLogger(__name__)

_FEATURES = 16
_AXES = 3
_CLASSES = 7
_BLOCK_ROWS = 20_000
_POLL_S = 0.005
_MB = 1e6


def measure(rows: int, window: int | None = None) -> dict[str, Any]:
    cache_folder().mkdir(parents=True, exist_ok=True)
    # Not in /tmp, which is often memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=cache_folder()) as scratch:
        folder = Path(scratch)
        log.info("writing %s rows", f"{rows:,}")
        write = _write_stream if window else _write
        small, large = write(folder / "small.csv", rows // 10), write(folder / "large.csv", rows)
        log.info("reading them")
        # The small file is read before and after, so that a change in load falls on both.
        before, large_s, after = (_reading_cpu_s(file, window) for file in (small, large, small))
        small_s = (before + after) / 2
        log.info("training on them with an agent")
        tenth, whole = (_on_an_agent(file, folder / file.stem, window) for file in (small, large))
        return {
            "rows": rows,
            "features": _AXES if window else _FEATURES,
            "file_mb": large.stat().st_size / _MB,
            "read_cpu_seconds": large_s,
            "read_a_tenth_cpu_seconds": small_s,
            "read_ratio": large_s / small_s,
            **whole,
            "agent_a_tenth_cpu_seconds": tenth["agent_cpu_seconds"],
            "agent_ratio": whole["agent_cpu_seconds"] / tenth["agent_cpu_seconds"],
        }


def _write(path: Path, rows: int) -> Path:
    random = np.random.default_rng(0)
    centres = random.normal(size=(_CLASSES, _FEATURES))
    line = "%.5f," * _FEATURES + "kind-%d\n"
    with path.open("w") as file:
        file.write("".join(f"sensor_{n}," for n in range(_FEATURES)) + "label\n")
        for start in range(0, rows, _BLOCK_ROWS):
            y = random.integers(_CLASSES, size=min(_BLOCK_ROWS, rows - start))
            block = np.column_stack([random.normal(centres[y]), y])
            file.write(line * len(y) % tuple(block.ravel().tolist()))
    return path


def _write_stream(path: Path, rows: int) -> Path:
    """An accelerometer at 100 Hz. Each block of rows is one activity, with a rhythm of its own."""
    random = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("time_ms,x,y,z,label\n")
        for start in range(0, rows, _BLOCK_ROWS):
            n, kind = np.arange(start, min(start + _BLOCK_ROWS, rows)), start // _BLOCK_ROWS % 3
            axes = random.normal(np.sin(n * (kind + 1) / 8)[:, None], 1, (len(n), _AXES))
            block = np.column_stack([10 * n, axes]).ravel().tolist()
            file.write(f"%d,%.3f,%.3f,%.3f,kind-{kind}\n" * len(n) % tuple(block))
    return path


def _reading_cpu_s(file: Path, window: int | None) -> float:
    """From the text to the survey, through an empty cache."""
    with tempfile.TemporaryDirectory(dir=file.parent) as cache:
        start = time.process_time()
        data = DataSource(file, DataOptions(), Path(cache)).open("bench")
        data.windowed(Settings(window=window).windowing).survey()
        return time.process_time() - start


def _on_an_agent(file: Path, folder: Path, window: int | None) -> dict[str, float]:
    """The agent's own memory is all that is resident, libraries too, but its mapped rows."""
    folder.mkdir()
    flags = ("--rounds", 1, "--epochs", 1, *(("--window", window) if window else ()))
    with LocalFleet(folder) as fleet:
        fleet.add_agents({"agent": file})
        agent = psutil.Process(fleet.agents["agent"].pid)
        idle_s = cpu_seconds(agent.pid)
        line = fleet.command_line("train", *flags, "--out", folder / "run")
        training = fleet.start_logged("train", line)
        heap_bytes = 0
        while training.poll() is None:
            memory = agent.memory_info()
            heap_bytes = max(heap_bytes, memory.rss - memory.shared)
            time.sleep(_POLL_S)
        if training.returncode:
            raise EdgefedError(f"the training session failed: {fleet.log('train')[-2000:]}")
        rows_bytes = sum(m.rss for m in agent.memory_maps() if m.path.endswith(".rows"))
        libraries_bytes = agent.memory_info().shared - rows_bytes
        session_s = cpu_seconds(agent.pid) - idle_s
    return {
        "agent_cpu_seconds": session_s,
        "agent_own_mb": (heap_bytes + libraries_bytes) / _MB,
        "of_which_libraries_mb": libraries_bytes / _MB,
        "mapped_rows_mb": rows_bytes / _MB,
    }


@click.command()
@click.option("--rows", type=click.IntRange(min=1000), default=2_000_000, show_default=True)
@click.option(
    "--window",
    type=click.IntRange(2, 4096),
    metavar="N",
    help="The rows are a stream of three axes, cut into such windows.",
)
@json_option
def command(rows: int, window: int | None, as_json: bool) -> None:
    """Memory and time of reading and training on a generated CSV of 16 features.

    Reading is timed on the file and on a tenth of it. Then a real agent trains an epoch on each.
    """
    show(measure(rows, window), as_json)
