"""A training session on the in-process grid."""

import threading
import time
from collections.abc import Callable
from contextlib import closing

from edgefed.simulation.grid import InProcessGrid
from edgefed.simulation.scenario import Scenario
from edgefed_agent.attachments import Attachments
from edgefed_agent.client_app import client_app
from edgefed_agent.device import Device
from edgefed_agent.engines import Engines
from edgefed_agent.meters import Meter
from edgefed_common.data import Table, hold_out
from edgefed_common.messages import EngineName
from edgefed_common.settings import Settings
from edgefed_server.events import Event
from edgefed_server.records import Summary
from edgefed_server.run_folder import RunFolder
from edgefed_server.training import Publisher, start_session


def simulate_in_process(
    scenario: Scenario,
    settings: Settings,
    folder: RunFolder,
    tell: Callable[[Event], None] = lambda event: None,
    stop: threading.Event | None = None,
    engine: EngineName = "litert",
    workers: int | None = None,
    publisher: Publisher | None = None,
    slowness: Callable[[str], float] = lambda name: 1,
) -> Summary:
    """A client's `slowness` is how many times its clock counts each second of work."""
    stop = stop or threading.Event()
    engines, attachments = Engines(engine), Attachments()
    # Clients run side by side, so each is charged its own thread's time. Keras has threads of
    # its own, so its clients take turns.
    cpu_clock = time.thread_time if engine == "litert" else time.process_time

    def device(name: str, table: Table) -> Device:
        data, factor = hold_out(table, scenario.options), slowness(name)
        meter = Meter(lambda: cpu_clock() * factor)
        parts = name, lambda *_: data, engines, attachments, meter
        return Device(*parts, cancelled=stop.is_set, clock=meter.cpu_clock)

    devices = {node: device(*client) for node, client in enumerate(scenario.clients.items(), 1)}
    names = {node: device.name for node, device in devices.items()}
    app = client_app(lambda context: devices[context.node_id])
    with closing(InProcessGrid(app, devices, workers if engine == "litert" else 1)) as grid:
        host = scenario.host(
            grid, tell=tell, stop=stop, enrolled=lambda: names, publisher=publisher
        )
        return start_session(host, settings, scenario.options, folder)
