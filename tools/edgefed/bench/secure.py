"""`edgefed bench secure`: what a secure sum costs a device and the server, beside SecAgg+.

Both protocols run whole, on the in-process grid. Neither side trains: each device has its update
ready.
"""

import copy
import logging
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

from edgefed.figures import show
from edgefed.local.fleet import LocalFleet
from edgefed.local.processes import peak_rss_mb
from edgefed.local.sensor_logs import SensorLog
from edgefed.simulation.grid import InProcessGrid
from edgefed_agent.client_app import client_app
from edgefed_agent.device import Device
from edgefed_common import messages
from edgefed_common.commands import json_option
from edgefed_common.engine import Instructions
from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats
from edgefed_common.secure.masking import threshold
from edgefed_common.secure.summands import Updates
from edgefed_common.tensors import Tensor
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.training import Host
from edgefed_server.training.secure_sum import secure_sum
from edgefed_server.training.transport import Answers, ask_each

log = logging.getLogger(__name__)

_ROWS = 100
_AGENTS = 3


def measure(devices: int, weights: int, neighbours: int | None) -> dict[str, Any]:
    updates = np.random.default_rng(0).normal(0, 0.01, (devices, weights)).astype(np.float32)
    log.info("edgefed's sum")
    ours = _figures(*_our_sum(updates), updates)
    log.info("Flower's SecAgg+, which takes some minutes with 100 devices")
    theirs = _figures(*_flowers_sum(updates, neighbours or devices), updates)
    log.info("a real fleet's memory")
    return {
        "devices": devices,
        "weights": weights,
        "flower_shares": neighbours or devices,
        **ours,
        **{f"flower_{name}": figure for name, figure in theirs.items()},
        "server_ratio": theirs["server_cpu_ms"] / ours["server_cpu_ms"],
        "agent_peak_rss_mb": _agent_memory(),
    }


class _MeteredGrid(InProcessGrid):
    """Other threads' CPU time counts for the devices while the server waits for them.

    At other times it counts for the server, since Flower works on shares in pools of threads.
    """

    devices_s = whole_s = 0.0

    @contextmanager
    def metering(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self.whole_s += time.process_time() - started

    def send_and_receive(self, *arguments: Any, **options: Any) -> Iterable[Message]:
        started = time.process_time() - time.thread_time()
        replies = super().send_and_receive(*arguments, **options)
        self.devices_s += time.process_time() - time.thread_time() - started
        return replies


def _figures(mean: Floats, grid: _MeteredGrid, updates: Floats) -> dict[str, float]:
    return {
        "device_cpu_ms": 1000 * grid.devices_s / len(updates),
        "server_cpu_ms": 1000 * (grid.whole_s - grid.devices_s),
        "largest_error": float(np.abs(mean - updates.mean(axis=0, dtype=np.float64)).max()),
    }


class _Ready(Device):
    update: Floats

    def _own_answer(self, request: messages.Request) -> Any:
        if isinstance(request, messages.SurveyRequest):
            return messages.SurveyReply(self.name, "litert", None)  # type: ignore[arg-type]
        usage = messages.Usage(0, 0, 0)
        return messages.TrainReply({"update": Tensor.of(self.update)}, _ROWS, 1.0, usage)


def _our_sum(updates: Floats) -> tuple[Floats, _MeteredGrid]:
    devices = {node: _Ready(str(node), lambda *_: NotImplemented) for node in range(len(updates))}
    for device, update in zip(devices.values(), updates, strict=True):
        device.update = update
    model = {"values": Tensor.of(np.zeros_like(updates[0]))}
    about: dict[str, Any] = {"schema": "", "plan": "", "keras": "", "weights": model}
    request = messages.TrainRequest(
        version=messages.VERSION, session="bench", instructions=Instructions(1, 0.1, 0), **about
    )
    app = client_app(lambda context: devices[context.node_id])
    with closing(_MeteredGrid(app, devices, workers=1)) as grid:
        host = Host(grid, KerasToolchain(), deadlines=False)

        def ask(requests: Mapping[str, messages.Request]) -> Answers[messages.StepReply]:
            asked = {name: (int(name), own) for name, own in requests.items()}
            return ask_each(host, asked, messages.StepReply, (), 0)

        summand = Updates(updates.shape[1], b"", _ROWS, 10)
        with grid.metering():
            summed = secure_sum(ask, [device.name for device in devices.values()], request, summand)
    return summed.total.change, grid


def _flowers_sum(updates: Floats, shares: int) -> tuple[Floats, _MeteredGrid]:
    class Client(NumPyClient):
        def __init__(self, context: Context) -> None:
            self._update = updates[context.node_id - 2]

        def fit(self, parameters: Any, config: Any) -> tuple[list[Floats], int, dict[str, Any]]:
            return [self._update], _ROWS, {}

    def own_copy(message: Message, context: Context, answer: Any) -> Any:
        """Flower's mod changes a message, which over a network is the node's own."""
        return answer(copy.deepcopy(message), context)

    app = ClientApp(lambda context: Client(context).to_client(), [own_copy, secaggplus_mod])
    strategy = FedAvg(
        fraction_evaluate=0,
        min_available_clients=len(updates),
        min_fit_clients=len(updates),
        initial_parameters=ndarrays_to_parameters([np.zeros_like(updates[0])]),
    )
    state = RecordDict({"config": ConfigRecord()})
    context = LegacyContext(Context(1, 1, {}, state, {}), ServerConfig(num_rounds=1), strategy)
    protocol = SecAggPlusWorkflow(shares, threshold(shares), max_weight=_ROWS)
    with closing(_MeteredGrid(app, range(2, 2 + len(updates)), workers=1)) as grid:
        DefaultWorkflow(fit_workflow=grid.metering()(protocol))(grid, context)
    (mean,) = context.state.array_records["parameters"].to_numpy_ndarrays()
    return mean, grid


def _agent_memory() -> float:
    """Real agents train bean-cnn-large, which has about 70,000 weights."""
    with (
        tempfile.TemporaryDirectory(prefix="edgefed-") as scratch,
        LocalFleet(Path(scratch)) as fleet,
    ):
        logs = {f"pi-{n}": SensorLog(Path(scratch, f"{n}.csv"), n, 2000) for n in range(_AGENTS)}
        fleet.add_agents({name: own.path for name, own in logs.items()})
        flags = ("--secure-aggregation", "--model", "bean-cnn-large", "--rounds", 5)
        done = fleet.run("train", *flags, "--out", Path(scratch, "run"))
        if done.returncode:
            raise EdgefedError(f"the training session failed: {done.stderr[-2000:]}")
        return max(peak_rss_mb(agent.pid) for agent in fleet.agents.values())


@click.command()
@click.option("--devices", type=click.IntRange(3, 1000), default=100, show_default=True)
@click.option("--weights", type=click.IntRange(min=1), default=70_000, show_default=True)
@click.option(
    "--flower-shares",
    type=click.IntRange(min=3),
    metavar="N",
    help="SecAgg+ pairs each device with fewer others.  [default: with all, as edgefed does]",
)
@json_option
def command(devices: int, weights: int, flower_shares: int | None, as_json: bool) -> None:
    """CPU time of one secure sum, against Flower's SecAgg+, and an agent's memory."""
    show(measure(devices, weights, flower_shares), as_json)
