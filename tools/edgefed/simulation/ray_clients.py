"""Simulated clients inside Ray's workers. Any worker may be given any client's message."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import ray
from flwr.app import Context
from flwr.clientapp import ClientApp

from edgefed_agent.attachments import Attachments
from edgefed_agent.client_app import client_app
from edgefed_agent.device import Device
from edgefed_agent.engines import Engines
from edgefed_common.data import DataOptions, Table, hold_out
from edgefed_common.messages import EngineName


def ray_client_app(
    clients: dict[str, Table], options: DataOptions, engine: EngineName
) -> ClientApp:
    """Flower sends the app along with each message, so it holds only a reference to the rows."""
    return client_app(partial(_device_of, ray.put((list(clients.items()), options, engine))))


def _device_of(shared: Any, context: Context) -> Device:
    return _devices(shared)(int(context.node_config["partition-id"]))


@lru_cache(maxsize=1)
def _devices(shared: Any) -> Callable[[int], Device]:
    """A worker's clients share its engine and its attachments."""
    clients, options, engine = ray.get(shared)
    engines, attachments = Engines(engine), Attachments()

    @cache
    def device(index: int) -> Device:
        name, table = clients[index]
        data = hold_out(table, options)
        return Device(name, lambda *_: data, engines, attachments)

    return device
