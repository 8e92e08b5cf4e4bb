"""`edgefed bench provider`: a fleet of ESP32s polls a real daemon while it trains and publishes.

The devices poll as the firmware does, each time on a new connection, but every few seconds. They
all start at one instant, as after a power cut, and all poll at one instant at the end, as after an
MQTT notice.
"""

import asyncio
import itertools
import logging
import random
import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import click
import numpy as np
import psutil

from edgefed.figures import show
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed_common.bundle import decode_bundle
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError
from edgefed_server.keys import PublicKey
from edgefed_server.registry.catalog import Catalog
from edgefed_server.run_folder import RunFolder

log = logging.getLogger(__name__)

_NAME = "bench"
_AGENTS = 2
_POLL_EVERY_S = 5.0
_PUBLISH_EVERY_ROUNDS = 100
_TIMEOUT_S = 30


@dataclass
class _Device:
    name: str
    version: int = 0
    etag: str | None = None


@dataclass
class _Pollers:
    url: str
    key: PublicKey
    devices: list[_Device]
    latencies_s: list[float] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    downloads: int = 0
    versions: dict[bytes, int] = field(default_factory=dict)
    """Each bundle whose signature has been checked."""

    async def run(self, seconds: float, end_training: Callable[[], object]) -> None:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        timeout = aiohttp.ClientTimeout(total=_TIMEOUT_S)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            deadline = time.monotonic() + seconds
            await asyncio.gather(*(self._live(session, each, deadline) for each in self.devices))
            await asyncio.to_thread(end_training)
            await asyncio.gather(*(self._poll(session, each) for each in self.devices))

    async def _live(self, session: aiohttp.ClientSession, device: _Device, deadline: float) -> None:
        pauses = random.Random(device.name)
        while True:
            await self._poll(session, device)
            await asyncio.sleep(
                min(pauses.uniform(0, 2 * _POLL_EVERY_S), deadline - time.monotonic())
            )
            if time.monotonic() >= deadline:
                return

    async def _poll(self, session: aiohttp.ClientSession, device: _Device) -> None:
        headers = {
            "Accept-Encoding": "identity",
            "X-Edgefed-Device": device.name,
            "X-Edgefed-Firmware": "bench",
            "X-Edgefed-Model-Version": str(device.version),
            **({"If-None-Match": device.etag} if device.etag else {}),
        }
        started = time.perf_counter()
        try:
            async with session.get(self.url, headers=headers, raise_for_status=True) as reply:
                content = await reply.read()
            if reply.status != 304:
                self._install(device, content, reply.headers["ETag"])
        except (aiohttp.ClientError, TimeoutError, EdgefedError) as error:
            self.errors.append(repr(error))
        self.latencies_s.append(time.perf_counter() - started)

    def _install(self, device: _Device, content: bytes, etag: str) -> None:
        if content not in self.versions:
            self.versions[content] = decode_bundle(content, self.key).version
        if self.versions[content] <= device.version:
            raise EdgefedError(f"got version {self.versions[content]} after {device.version}")
        device.version, device.etag = self.versions[content], etag
        self.downloads += 1


def measure(devices: int, seconds: float) -> dict[str, Any]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    with tempfile.TemporaryDirectory() as folder, LocalFleet(Path(folder)) as fleet:
        catalog, run = Catalog(fleet.state.models_folder), RunFolder(fleet.folder / "run")
        log.info("Starting a training session on %d agents", _AGENTS)
        fleet.add_agents({f"pi-{n}": _write_rows(fleet.folder, n) for n in range(_AGENTS)})
        flags = f"--rounds 1000000 --early-stop-window 0 --min-clients {_AGENTS} --name {_NAME}"
        flags += f" --publish-every {_PUBLISH_EVERY_ROUNDS}"
        training = fleet.start_logged(
            "train", fleet.command_line("train", *flags.split(), "--out", run.path)
        )

        def check_training() -> bool:
            if training.poll() is not None:
                raise EdgefedError(f"the training session ended: {fleet.log('train')[-2000:]}")
            return True

        wait_until(lambda: check_training() and catalog.index(_NAME), "the first version", 600)
        daemon = psutil.Process(fleet.server.pid)
        marks = [_mark(run)]
        time.sleep(seconds / 3)
        marks.append(_mark(run))

        def end_training() -> None:
            check_training()
            marks.append(_mark(run))
            fleet.admin.stop()
            training.wait()

        log.info("Polling with %d devices for %g s", devices, seconds)
        pollers = _Pollers(
            f"{fleet.state.config.model_url}/v1/models/{_NAME}/latest/bundle",
            fleet.state.public_keys()[0],
            [_Device(f"esp32-{number}") for number in range(devices)],
        )
        asyncio.run(pollers.run(seconds, end_training))
        live = catalog.known(_NAME).live.version
        alone, polled = ((b[0] - a[0]) / (b[1] - a[1]) for a, b in itertools.pairwise(marks))
        median_ms, p99_ms = 1000 * np.percentile(pollers.latencies_s, [50, 99])
        return {
            "devices": devices,
            "polls": len(pollers.latencies_s),
            "downloads": pollers.downloads,
            "errors": len(pollers.errors),
            "first_error": next(iter(pollers.errors), None),
            "versions_downloaded": len(pollers.versions),
            "devices_on_the_live_version": sum(each.version == live for each in pollers.devices),
            "devices_listed": len(fleet.admin.status().esp32s),
            "median_latency_ms": float(median_ms),
            "p99_latency_ms": float(p99_ms),
            "rounds_while_polled": marks[2][0] - marks[1][0],
            "round_rate_against_unpolled": polled / alone if alone else None,
            "daemon_rss_mb": daemon.memory_info().rss / 1e6,
        }


def _mark(run: RunFolder) -> tuple[int, float]:
    """How far the rounds have got, and when."""
    return (run.path / "metrics.csv").read_bytes().count(b"\n"), time.monotonic()


def _write_rows(folder: Path, agent: int) -> Path:
    """Generated rows of Dry Bean's shape: 16 features, 7 classes."""
    centres = np.random.default_rng(0).normal(size=(7, 16))
    generator = np.random.default_rng(1 + agent)
    labels = generator.integers(7, size=1400)
    rows = np.column_stack([generator.normal(centres[labels]), labels])
    header = ",".join([*(f"sensor{number}" for number in range(16)), "label"])
    path = folder / f"rows-{agent}.csv"
    np.savetxt(path, rows, fmt="%.5g", delimiter=",", header=header, comments="")
    return path


@click.command()
@click.option("--devices", type=click.IntRange(1, 4000), default=1000, show_default=True)
@click.option("--seconds", type=click.FloatRange(1, 3600), default=30, show_default=True)
@json_option
def command(devices: int, seconds: float, as_json: bool) -> None:
    """Poll the model port, and check every bundle, during a training session."""
    figures = measure(devices, seconds)
    show(figures, as_json)
    if figures["errors"]:
        raise EdgefedError(f"{figures['errors']} polls failed; the first: {figures['first_error']}")
