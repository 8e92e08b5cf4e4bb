"""`edgefed bench live`: one row through `edgefed.live_model`, against a bare LiteRT call."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from edgefed import datasets, simulate
from edgefed.figures import show
from edgefed_agent.published import PublishedModels
from edgefed_common.commands import json_option
from edgefed_common.data import DataOptions
from edgefed_common.messages import Published
from edgefed_server.run_folder import TFLITE, RunFolder


def against_litert() -> dict[str, Any]:
    """The bare call is given a scaled array, and its result is not decoded."""
    row = datasets.load("dry-bean").values(slice(1))[0].tolist()
    with tempfile.TemporaryDirectory(prefix="edgefed-") as state:
        run = RunFolder(simulate("dry-bean", out=f"{state}/run", rounds=2, progress=False).path)
        models = PublishedModels.of(Path(state))
        models.keep_options(DataOptions())
        models.keep(Published("beans", 1, "", run.schema(), run.model("float32"), ()))
        arguments = json.dumps([state, "beans", str(run.path / TFLITE["float32"]), row])
        line = [sys.executable, "-P", "-m", "edgefed.bench.live_worker", arguments]
        figures = json.loads(subprocess.check_output(line))
    peak_mb, bare_us = figures.pop("peak_mb"), figures["bare LiteRT"]
    calls = [
        {"row": way, "cpu_microseconds": us, "times_the_bare_call": us / bare_us}
        for way, us in figures.items()
    ]
    return {"calls": calls, "peak_mb": peak_mb}


@click.command()
@json_option
def command(as_json: bool) -> None:
    """One Dry Bean row through live_model and bean-cnn: CPU time, and the process's memory."""
    show(against_litert(), as_json)
