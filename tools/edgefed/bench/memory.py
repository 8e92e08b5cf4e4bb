"""`edgefed bench memory`: a real agent's peak through a whole training session, for each model."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import click
import msgspec
import numpy as np

from edgefed.bench.epoch import model_option
from edgefed.bench.peers.cases import CASES, TEN_MODELS, Case
from edgefed.figures import show
from edgefed.local.fleet import LocalFleet
from edgefed.local.processes import peak_rss_mb
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError
from edgefed_common.plan import Plan
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.daemon.jobs import Job

log = logging.getLogger(__name__)

_ROUNDS = 2
_LEAST_ROWS = 400
"""Enough for the full number of rows that calibration takes."""


def measure(models: tuple[str, ...]) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory(prefix="edgefed-") as scratch,
        LocalFleet(Path(scratch)) as fleet,
    ):
        return {"models": [_session(fleet, CASES[model]) for model in models]}


def _session(fleet: LocalFleet, case: Case) -> dict[str, Any]:
    """A new agent trains, scores, calibrates for int8 and scores the exported files."""
    log.info("%s", case.name)
    x, y = case.generated(max(case.rows, _LEAST_ROWS))
    data = fleet.folder / f"{case.name}.npz"
    tokens: dict[str, Any] = {"vocabulary": case.vocabulary} if case.vocabulary else {}
    np.savez(data, x=x, y=y, **tokens)
    fleet.add_agents({case.name: data})
    settings = msgspec.structs.replace(
        case.settings(fleet.folder), rounds=_ROUNDS, min_clients=1, devices=(case.name,)
    )
    job = Job(settings=settings, out=str(fleet.folder / case.name))
    run = fleet.admin.follow(fleet.admin.submit(job))
    if run.state != "completed":
        raise EdgefedError(f"the training session of {case.name} did not finish: {run.reason}")
    peak_mb = peak_rss_mb(fleet.agents[case.name].pid)
    fleet.kill_agent(case.name)
    plan = Plan.from_bytes(KerasToolchain().compile(settings, case.schema).plan)
    return {"model": case.name, "agent_peak_rss_mb": peak_mb, "foreseen_mb": plan.agent_mb}


@click.command()
@model_option(TEN_MODELS, "the ten of `bench peers`")
@json_option
def command(models: tuple[str, ...], as_json: bool) -> None:
    """Peak memory of a real agent in a whole training session, beside what its plan foresees."""
    show(measure(models), as_json)
