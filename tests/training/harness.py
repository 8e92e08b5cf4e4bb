"""A real training session on the in-process grid, in which a test can tamper with replies."""

import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np

from edgefed.simulation.grid import InProcessGrid
from edgefed.simulation.scenario import Scenario
from edgefed_agent.client_app import client_app
from edgefed_agent.device import Device
from edgefed_agent.engines import Engines
from edgefed_common.data import DataOptions, hold_out, table_from_arrays
from edgefed_common.settings import Settings
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.events import Notice
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.publishing.publisher import GatedPublisher
from edgefed_server.run_folder import RunFolder
from edgefed_server.training import Host, resume_session, start_session


@dataclass
class TamperedDevice(Device):
    tamper: object = None

    def answer(self, request):
        return self.tamper(self.name, request, super().answer(request))


@dataclass
class Harness:
    table: object
    path: object
    clients: int = 4
    partition: str = "iid"
    simulated: bool = True
    tamper: object = lambda name, request, reply: reply
    spoil: object = lambda name, table: table
    clock_of: object = lambda name: time.monotonic
    absent: tuple = ()
    engine: str = "litert"
    publisher: object = None
    on_event: object = lambda event: None
    ledger: Ledger = field(default_factory=Ledger)
    stop: threading.Event = field(default_factory=threading.Event)
    events: list = field(default_factory=list)

    @property
    def folder(self):
        return RunFolder(self.path)

    def run(self, **values):
        self.settings = Settings(**{"rounds": 4, "early_stop_window": 0, **values})
        self.events.clear()
        return self._with_host(start_session, self.settings, DataOptions())

    def told(self, *words):
        """The notices that have all these words."""
        texts = (event.text for event in self.events if isinstance(event, Notice))
        return [text for text in texts if all(word in text for word in words)]

    def resume(self):
        self.stop.clear()
        return self._with_host(resume_session)

    def device(self, name, engines):
        return TamperedDevice(
            name, lambda *_: self.data[name], engines, clock=self.clock_of(name), tamper=self.tamper
        )

    def _with_host(self, session, *arguments):
        scenario = Scenario.divide(
            self.table, self.partition, self.clients, self.settings, DataOptions()
        )
        names = dict(enumerate(scenario.clients, 1))
        self.data = {n: hold_out(self.spoil(n, table)) for n, table in scenario.clients.items()}
        engines = Engines(self.engine)
        devices = {
            node: self.device(name, engines)
            for node, name in names.items()
            if name not in self.absent
        }
        app = client_app(lambda context: devices[context.node_id])
        with closing(InProcessGrid(app, devices, workers=1)) as grid:
            host = scenario.host if self.simulated else partial(Host, toolchain=KerasToolchain())
            host = host(
                grid,
                tell=lambda event: (self.events.append(event), self.on_event(event)),
                stop=self.stop,
                ledger=self.ledger,
                enrolled=lambda: names,
                publisher=self.publisher,
            )
            return session(host, *arguments, self.folder)


def changing(reply_type, who, **changes):
    """A tamper that replaces fields of these clients' replies with values or functions' results."""

    def tamper(name, request, reply):
        if name not in who or not isinstance(reply, reply_type):
            return reply
        fields = {key: new(reply) if callable(new) else new for key, new in changes.items()}
        return msgspec.structs.replace(reply, **fields)

    return tamper


def edited(table, edit):
    """A copy of a table, in which `edit(x, y)` has changed the rows and their labels' numbers."""
    x, y = table.values(slice(None)), np.array(table.labels)
    edit(x, y)
    return table_from_arrays(x, np.array(table.classes)[y], table.features)


def only(who, change):
    """A `spoil` for one client."""
    return lambda name, table: change(table) if name == who else table


def published(harness, registry, **values):
    """Train through the gate. Gives the new version, or why it was held back."""
    harness.publisher = GatedPublisher(
        registry, "pets", tell=harness.events.append, run=harness.path
    )
    harness.summary = harness.run(**values)
    return harness.publisher.outcome
