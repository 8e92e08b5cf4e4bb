"""The ClientApp for a SuperNode. It needs the plain install alone, as an agent does."""

import socket
from functools import cache, partial
from typing import Annotated

import msgspec
from flwr.app import Context
from msgspec import Meta

from edgefed.flower.config import absolute, given_values, take, take_data_options
from edgefed_agent.attachments import StoredAttachments
from edgefed_agent.client_app import client_app
from edgefed_agent.config import Config, DataSet, check_engine
from edgefed_agent.device import Device
from edgefed_agent.engines import Engines
from edgefed_agent.meters import device_meter
from edgefed_agent.meters.temperature import Thermometer
from edgefed_common.data import DataSource
from edgefed_common.files import cache_folder
from edgefed_common.messages import digest

_SOURCE = "node config"


class _Node(msgspec.Struct, frozen=True):
    data: str
    name: Annotated[str, Meta(max_length=128)] = msgspec.field(default_factory=socket.gethostname)


def device_of(context: Context) -> Device:
    """Keys that are not ours are left alone: the SuperNode may serve other apps too."""
    values = given_values(context.node_config)
    node = take(values, _Node, _SOURCE)
    data = DataSet(str(absolute("data", node.data)), take_data_options(values, _SOURCE))
    config = take(values | {"data": data}, Config, _SOURCE)
    check_engine(config)
    # A SuperNode starts a new process for each message, so the rows and the plan wait on disk.
    folder = cache_folder() / "supernodes" / digest(msgspec.json.encode(node))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    source = cache(partial(DataSource, data.path, data.options, folder / "rows"))
    thermometer = Thermometer()
    return Device(
        name=node.name,
        open_data=lambda session, _, task: source(task=task).open(session),
        engines=Engines(config.engine, config.threads),
        attachments=StoredAttachments(folder / "attachments"),
        meter=device_meter(config.power, thermometer),
        min_rows=config.min_rows,
        objection=lambda: thermometer.objection(config.max_temperature_c),
    )


app = client_app(device_of)
