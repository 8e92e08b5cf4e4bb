"""`edgefed demo --fleet`: a server, agents and the ESP32 firmware, as processes on this machine."""

import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import psutil

from edgefed import datasets
from edgefed.esp32.host import HostDevice, build_host_device
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import LocalFleet
from edgefed.partitions import parse_partition, partition, set_aside
from edgefed.progress import Progress
from edgefed_common.data import Table
from edgefed_common.data.write import write_csv
from edgefed_common.errors import EdgefedError
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_server.daemon.jobs import Job, News
from edgefed_server.run_folder import RunFolder

_AGENTS = 4
_PARTITION = "dirichlet:1"
_ROWS_SHOWN = 3
_DOWNLOAD_TIMEOUT_S = 120
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_fleet_demo(out: Path, data: str, overwrite: bool) -> None:
    """Train on the named data set, publish under its name, and classify on the host ESP32 device.

    All that stays afterwards is the run folder.
    """
    build_host_device()  # First, so that a missing compiler is found before any training.
    settings = Settings(dataset=data, min_clients=_AGENTS)
    shared, unseen = set_aside(datasets.load(data), settings.seed)
    job = Job(settings=settings, out=str(out.resolve()), overwrite=overwrite, name=data)

    with (
        _ending_in_order(),
        tempfile.TemporaryDirectory(prefix="edgefed-demo-") as scratch,
        LocalFleet(Path(scratch)) as fleet,
    ):
        dashboard = fleet.state.config.admin_url
        _say(f"The server is running. Watch it at {dashboard}")
        _say(f"Starting {_AGENTS} agents, each with its own part of {data}; the server has no rows")
        _start_agents(fleet, shared, data, settings.seed)
        version = _train(fleet, job)

        _say("\nStarting the ESP32 firmware, built for this machine, which fetches the model")
        provisioned = settings_from_state(fleet.state, data)
        with HostDevice(provisioned, fleet.folder / "esp32", device="esp32-host") as device:
            device.wait_for_version(version, _DOWNLOAD_TIMEOUT_S)
            _classify(device, unseen, RunFolder(out).schema())
            if sys.stdin.isatty() and sys.stdout.isatty():
                _say(f"\nThe dashboard is still at {dashboard}. Ctrl-C ends the demo.")
                with suppress(KeyboardInterrupt):
                    signal.pause()


def _start_agents(fleet: LocalFleet, table: Table, data: str, seed: int) -> None:
    parts = partition(table, parse_partition(_PARTITION), _AGENTS, seed)
    for number, part in enumerate(parts.values(), 1):
        name, path = f"agent-{number}", fleet.folder / f"agent-{number}.csv"
        write_csv(part, path)
        label = f"--label={table.label}"
        fleet.join(name, path, label)
        # As a named data set, so that the run folder and the dashboard say which data it was.
        naming = fleet.agent_line(name, "configure", "--dataset", data, "--data", path, label)
        if fleet.start_logged(name, naming).wait():
            raise EdgefedError(f"{name} could not be set up: {fleet.log(name)}")
        fleet.start_agent(name)
    fleet.wait_online(fleet.agents)


def _train(fleet: LocalFleet, job: Job) -> int:
    """Returns the version that was published."""
    progress = Progress()

    def show(news: News) -> None:
        for event in news.events:
            progress(event)

    run = fleet.admin.follow(fleet.admin.submit(job), show)
    if run.published is None:
        raise EdgefedError(f"no model was published: {run.held_back or run.reason}")
    return run.published


def _classify(device: HostDevice, unseen: Table, schema: Schema) -> None:
    # The model does without the columns that never vary.
    columns = [unseen.features.index(name) for name in schema.features]
    predictions = device.classify(unseen.x[unseen.positions][:, columns])
    pairs = list(zip(predictions, (unseen.classes[label] for label in unseen.labels), strict=True))
    click.echo(
        f"The firmware checked the signature of version {predictions[0].version}, "
        f"and classifies rows of {unseen.name} that no agent has:"
    )
    for prediction, label in pairs[:: len(pairs) // _ROWS_SHOWN][:_ROWS_SHOWN]:
        click.echo(f"  prediction {prediction.label} ({prediction.confidence:.0%}), truly {label}")
    right = sum(prediction.label == label for prediction, label in pairs)
    click.echo(f"  {right:,} of {len(pairs):,} right ({right / len(pairs):.2%})")


@contextmanager
def _ending_in_order() -> Iterator[None]:
    """The first Ctrl-C, `kill` or closed terminal starts the clean-up, and no later one cuts it."""

    def interrupt(number: int, frame: object) -> None:
        for ending in _ENDING_SIGNALS:
            signal.signal(ending, signal.SIG_IGN)
        # The signal may come after a process has started and before the fleet has noted it.
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        raise KeyboardInterrupt

    before = {ending: signal.signal(ending, interrupt) for ending in _ENDING_SIGNALS}
    try:
        yield
    except KeyboardInterrupt:
        raise EdgefedError("the demo was interrupted; all its processes have ended") from None
    finally:
        for ending, handler in before.items():
            signal.signal(ending, handler)


def _say(line: str) -> None:
    click.echo(line, err=True)
