"""`edgefed bench connections`: how many agents one server holds.

They share one process, and each has a real credential, TLS connection and `Device`.
"""

import asyncio
import logging
import resource
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np

from edgefed.figures import show
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.processes import cpu_seconds, peak_rss_mb, rss_mb
from edgefed.local.sensor_logs import FEATURES, draw
from edgefed_agent import link
from edgefed_agent.attachments import Attachments
from edgefed_agent.device import Device
from edgefed_agent.engines import Engines
from edgefed_agent.replies import Responder, responder
from edgefed_common.commands import json_option
from edgefed_common.data import hold_out, table_from_arrays
from edgefed_common.errors import EdgefedError
from edgefed_common.settings import Settings
from edgefed_server.daemon.jobs import Job
from edgefed_server.fleet import enrolment
from edgefed_server.run_folder import RunFolder

log = logging.getLogger(__name__)

_ROUNDS = 10
_ROWS = 64
_PATIENCE_S = 900


def measure(count: int) -> dict[str, Any]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if most_files < count + 100:
        raise EdgefedError(f"this needs over {count} open files; raise `ulimit -Hn`")
    logging.getLogger(link.__name__).setLevel(logging.ERROR)
    with (
        tempfile.TemporaryDirectory(prefix="edgefed-") as scratch,
        LocalFleet(Path(scratch)) as fleet,
        ThreadPoolExecutor(1) as worker,
    ):
        log.info("Joining %d agents", count)
        tokens = [enrolment.invite(fleet.state, f"pi-{n}", _PATIENCE_S) for n in range(count)]
        members = [link.join(token.text()) for token in tokens]
        engines = Engines()
        agents = [(m, _responder(m.name, n, engines, worker)) for n, m in enumerate(members)]
        return asyncio.run(_drive(fleet, agents))


def _responder(name: str, seed: int, engines: Engines, worker: ThreadPoolExecutor) -> Responder:
    """All work goes to one thread, so that there is one engine and not a thousand."""
    data = hold_out(table_from_arrays(*draw(np.random.default_rng(seed), _ROWS), FEATURES))
    respond = responder(Device(name, lambda *_: data, engines, Attachments()).answer)
    return lambda message_type, body: worker.submit(respond, message_type, body).result()


async def _drive(
    fleet: LocalFleet, agents: list[tuple[link.Membership, Responder]]
) -> dict[str, Any]:
    def connect() -> list[asyncio.Task[None]]:
        return [
            asyncio.create_task(link.serve(member, respond, threading.Event(), link.Description()))
            for member, respond in agents
        ]

    async def phase(name: str, rounds: int, first: Callable[[], None] = lambda: None) -> Any:
        log.info("%s: %d rounds", name, rounds)
        await asyncio.to_thread(first)
        return await asyncio.to_thread(_train, fleet, name, len(agents), rounds)

    def restart() -> None:
        fleet.kill_server()
        fleet.start_server()

    idle_mb, serving = rss_mb(fleet.server.pid), connect()
    phases = [await phase("connected", _ROUNDS)]
    for task in serving:
        task.cancel()
    await asyncio.to_thread(wait_until, lambda: not fleet.online(), "all to leave", poll_s=1)
    serving = connect()
    phases.append(await phase("reconnected", _ROUNDS))
    phases.append(await phase("server restarted", 1, restart))
    return {
        "agents": len(agents),
        "agents_lost": max(sum(task.done() for task in serving), len(agents) - len(fleet.online())),
        "replies_lost": sum(phase["replies_lost"] for phase in phases),
        "unplanned_reconnections": fleet.log("server").count("connected from") - 3 * len(agents),
        "server_idle_rss_mb": idle_mb,
        "server_peak_rss_mb": max(phase["server_peak_rss_mb"] for phase in phases),
        "phases": phases,
    }


def _train(fleet: LocalFleet, name: str, count: int, rounds: int) -> dict[str, Any]:
    began = time.monotonic()
    wait_until(lambda: len(fleet.online()) == count, "all to connect", _PATIENCE_S, poll_s=1)
    connect_s, cpu_before = time.monotonic() - began, cpu_seconds(fleet.server.pid)
    settings = Settings(rounds=rounds, min_clients=count, early_stop_window=0)
    folder = RunFolder(fleet.folder / name)
    run = fleet.admin.follow(fleet.admin.submit(Job(settings=settings, out=str(folder.path))))
    if run.state != "completed":
        raise EdgefedError(f"the training session did not finish: {run.reason}")
    records = folder.rounds()[1:]
    return {
        "phase": name,
        "seconds_to_connect": connect_s,
        "rounds": len(records),
        "replies_lost": sum(count - record.clients_ok for record in records),
        "round_seconds": statistics.median(record.round_seconds for record in records),
        "server_cpu_seconds": cpu_seconds(fleet.server.pid) - cpu_before,
        "server_peak_rss_mb": peak_rss_mb(fleet.server.pid),
    }


@click.command()
@click.option("--agents", type=click.IntRange(1, 5000), default=1000, show_default=True)
@json_option
def command(agents: int, as_json: bool) -> None:
    """Agents join a real server and train for 10 rounds, all reconnect, and train 10 more.

    Then the server is killed and restarted, and they train once more. The agents share this
    process, so their work is done one after another.
    """
    show(measure(agents), as_json)
