"""The dashboard's real routes over a status that a test makes up."""

import asyncio
import os
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

from aiohttp import web
from msgspec.structs import replace

from edgefed_common.link.frames import Description
from edgefed_common.settings import Settings
from edgefed_server.config import ServerConfig
from edgefed_server.dashboard import add_dashboard
from edgefed_server.events import Notice, RoundDone, Started
from edgefed_server.provider.counts import Counts, Recent
from edgefed_server.provider.polls import Poll, VersionCounts
from edgefed_server.records import ClientRecord, ExportedModel, Window
from edgefed_server.registry.registry import Registry
from edgefed_server.report import write_report
from edgefed_server.state import ServerState
from edgefed_server.status import DeviceStatus, RunStatus, ScheduleStatus, ServerStatus
from tests.views.runs import make_run

MARKUP = "<img src=x onerror=alert(1)>"
NOW = time.time()

IDLE = ServerStatus(
    version="0.1.0",
    started=NOW - 60,
    now=NOW,
    problems=[],
    devices=[],
    esp32s=[],
    delta=1e-5,
    running=None,
    settings=None,
    events=[],
    queued=[],
    past=[],
    schedules=[],
)


@contextmanager
def staged(path, admin_host="127.0.0.1"):
    """It listens on loopback whatever `admin_host` says. An exception as `status` is raised."""
    state = ServerState.create(path / "state", ServerConfig(admin_host=admin_host))
    registry = Registry(state.models_folder, state.signing_key)
    stage = SimpleNamespace(path=path, state=state, registry=registry, status=IDLE)

    def status():
        if isinstance(stage.status, Exception):
            raise stage.status
        return stage.status

    app = web.Application()
    add_dashboard(app, state, status, registry)
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        site = web.TCPSite(runner, "127.0.0.1", 0)
        asyncio.run_coroutine_threadsafe(site.start(), loop).result()
        stage.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield stage
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def ask(stage, path, method="GET", **headers):
    connection = HTTPConnection(stage.url.removeprefix("http://"), timeout=120)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as answer:
        answer.text = answer.read().decode()
    connection.close()
    return answer


def device(name, **changes):
    values = dict.fromkeys(("address", "last_round", "last_measured", "left_out", "epsilon"))
    values |= {"online": True, "revoked": False, "quiet": False, "joined": 0, "last_seen": NOW}
    values["description"] = Description("0.1.0", "Raspberry Pi 4 Model B", "LiteRT")
    return DeviceStatus(name=name, **values | changes)


def make_busy(stage):
    """A private training session at round 12, with something in every part of the page."""
    folder = make_run(stage.path / "monday")
    write_report(folder)
    os.utime(folder.path / "report.html", (NOW - 301, NOW - 301))
    summary = folder.summary()
    files = dict.fromkeys(summary.files, b"not a model")
    for _ in range(2):
        model = ExportedModel(
            schema=folder.schema(), keras=b"", files=files, results=summary.files, round=9
        )
        stage.registry.publish("pets", model)
    claims = enumerate([1, *[2] * 12, 77, None])
    polls = [Poll(f"esp-{at}", "pets", "1.0", version, None, NOW - 30) for at, version in claims]
    counts = Counts(answers=200, suspect=50, time_us=400_000, classes={0: 150, 1: 40, 400: 10})
    dead = {"counts": counts, "recent": Recent(100, 0.5), "suspect_feature": MARKUP}
    polls[-3] = replace(polls[-3], **dead, free_heap_bytes=9000, reset="watchdog")

    windows = {10: Window(10, 0.3, 0.91, 0.4, 0.88)}
    rounds = [RoundDone(one, [], windows.get(one.round), one.round / 4) for one in folder.rounds()]
    used = ClientRecord(round=12, client="", status="trained", bytes_up=0, bytes_down=0)
    measured = replace(
        used, accuracy=0.9, cpu_seconds=0.25, ram_mb=88.0, temperature_c=61.0, energy_joules=1.5
    )
    ended = {"submitted": 0, "started": NOW - 400, "ended": NOW - 300, "name": "pets"}
    past = [
        RunStatus(id=2, state="failed", folder=f"/runs/{MARKUP}", reason=MARKUP, **ended),
        RunStatus(
            id=1, state="completed", folder=str(folder.path), rounds_run=12, published=2, **ended
        ),
    ]
    stage.status = replace(
        IDLE,
        problems=[f"quiet: {MARKUP}"],
        devices=[
            device("north", last_measured=measured, epsilon=5.5),
            device("south", online=False, last_seen=NOW - 3 * 3600, left_out="has no column 'b'"),
            device(MARKUP, last_round=replace(used, status="failed", reason=MARKUP)),
            device("stolen", online=False, revoked=True),
        ],
        esp32s=[*polls, Poll(MARKUP, "pets", MARKUP, 1, MARKUP, NOW)],
        esp32_answers=[VersionCounts("pets", version, counts) for version in (2, 77)],
        running=RunStatus(id=3, state="running", folder="/runs/tuesday", name="pets", submitted=0),
        settings=Settings(dp_epsilon=8),
        events=[Notice(MARKUP), Started(summary.data, "bean-cnn", 5207, 50, []), *rounds],
        queued=[RunStatus(id=4, folder="/runs/wednesday", submitted=0)],
        past=past,
        schedules=[
            ScheduleStatus(name="pets", every_s=86400, due=NOW + 600, folder="", last=past[0])
        ],
    )
