"""`edgefed bench strangers`: a server at work while idle connections crowd all its ports."""

import logging
import resource
import socket
import tempfile
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import click

from edgefed.figures import show
from edgefed.local.fleet import LocalFleet
from edgefed.local.processes import rss_mb
from edgefed.local.sensor_logs import SensorLog
from edgefed_common.bundle import decode_bundle
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError
from edgefed_common.settings import Settings
from edgefed_server.daemon.jobs import Job
from edgefed_server.run_folder import RunFolder

log = logging.getLogger(__name__)

_NAME = "bench"
_AGENTS = ("pi-0", "pi-1")
_SETTINGS = Settings(model="bean-cnn-large", rounds=20, early_stop_window=0, min_clients=2)
_SMALL_WINDOW_BYTES = 4096
_OPENINGS = {
    "silent": (b"", b"", b""),
    # The start of a handshake, a download that is never read, and half a request.
    "stalled": (
        b"\x16\x03\x01",
        f"GET /v1/models/{_NAME}/latest/model.float32.tflite HTTP/1.1\r\nHost: a\r\n\r\n".encode(),
        b"GET / HTTP/1.1\r\n",
    ),
}
"""What each kind of stranger sends to the fleet, model and admin ports."""


def measure(count: int, server_files: int | None = None) -> dict[str, Any]:
    """`server_files` lowers the number of files that the server may have open."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if most_files < 3 * count + 100:
        raise EdgefedError(f"this needs over {3 * count} open files; raise `ulimit -Hn`")
    with (
        tempfile.TemporaryDirectory(prefix="edgefed-") as scratch,
        LocalFleet(Path(scratch), server_files=server_files) as fleet,
    ):
        logs = {a: SensorLog(fleet.folder / f"{a}.csv", n, 600) for n, a in enumerate(_AGENTS)}
        fleet.add_agents({name: sensor_log.path for name, sensor_log in logs.items()})
        log.info("Training and publishing undisturbed")
        _train(fleet, "undisturbed", _NAME)
        before_mb = rss_mb(fleet.server.pid)
        return {
            "connections_a_port": count,
            "server_rss_mb_before": before_mb,
            "strangers": [_crowded(fleet, kind, count, before_mb) for kind in _OPENINGS],
        }


def _crowded(fleet: LocalFleet, kind: str, count: int, before_mb: float) -> dict[str, Any]:
    log.info("Opening %d %s connections to each port", count, kind)
    config = fleet.state.config
    ports = config.fleet_port, config.model_port, config.admin_port
    with ExitStack() as held:
        for _ in range(count):
            for port, opening in zip(ports, _OPENINGS[kind], strict=True):
                stranger = held.enter_context(socket.socket())
                stranger.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SMALL_WINDOW_BYTES)
                stranger.connect((config.host, port))
                stranger.send(opening)
        download_s = _download(fleet)
        fleet.kill_agent(_AGENTS[0])
        fleet.start_agent(_AGENTS[0])
        rounds, most_mb = _train(fleet, kind)
    return {
        "kind": kind,
        "rounds_with_every_agent": rounds,
        "download_seconds": download_s,
        "server_growth_mb": most_mb - before_mb,
    }


def _train(fleet: LocalFleet, label: str, name: str | None = None) -> tuple[int, float]:
    """The rounds in which all agents answered, and the server's largest size meanwhile."""
    folder, sizes_mb = RunFolder(fleet.folder / label), []
    run = fleet.admin.submit(Job(settings=_SETTINGS, out=str(folder.path), name=name))
    run = fleet.admin.follow(run, lambda _: sizes_mb.append(rss_mb(fleet.server.pid)))
    if run.state != "completed" or run.held_back:
        raise EdgefedError(f"the training session failed: {run.reason or run.held_back}")
    return sum(record.clients_ok == len(_AGENTS) for record in folder.rounds()[1:]), max(sizes_mb)


def _download(fleet: LocalFleet) -> float:
    config, started = fleet.state.config, time.monotonic()
    with closing(HTTPConnection(config.host, config.model_port, timeout=60)) as device:
        device.request("GET", f"/v1/models/{_NAME}/latest/bundle")
        decode_bundle(device.getresponse().read(), fleet.state.public_keys()[0])
    return time.monotonic() - started


@click.command()
@click.option("--connections", type=click.IntRange(1, 8000), default=2000, show_default=True)
@json_option
def command(connections: int, as_json: bool) -> None:
    """Hold connections open on each port, while agents connect and train and a device downloads.

    First they send nothing. Then they stall, in a handshake, a download or a request.
    """
    show(measure(connections), as_json)
