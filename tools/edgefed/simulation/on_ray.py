"""A training session on Flower's simulation engine."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from edgefed.flower.grid import PolledGrid
from edgefed.simulation.local_ray import ONE_CORE_EACH, running_ray
from edgefed.simulation.scenario import Scenario
from edgefed_common.errors import EdgefedError
from edgefed_common.messages import EngineName
from edgefed_common.settings import Settings
from edgefed_server.events import Event
from edgefed_server.records import Summary
from edgefed_server.run_folder import RunFolder
from edgefed_server.training import start_session

_LONGEST_PAUSE_S = 0.02


def simulate_on_ray(
    scenario: Scenario,
    settings: Settings,
    folder: RunFolder,
    tell: Callable[[Event], None] = lambda event: None,
    stop: threading.Event | None = None,
    engine: EngineName = "litert",
) -> Summary:
    """On the cluster that RAY_ADDRESS names, or else on this machine. For the main thread only."""
    server, result, ended = ServerApp(), Future[Summary](), threading.Event()

    @server.main()
    def main(queues: Grid, context: Context) -> None:
        grid = PolledGrid(queues, _LONGEST_PAUSE_S, ended)
        host = scenario.host(grid, tell=tell, stop=stop or threading.Event())
        try:
            # Flower starts the ServerApp first, and a simulation does not wait for latecomers.
            while len(list(grid.get_node_ids())) < len(scenario.clients):
                grid.pause(_LONGEST_PAUSE_S)
            result.set_result(start_session(host, settings, scenario.options, folder))
        except Exception as error:
            result.set_exception(error)

    address = os.environ.get("RAY_ADDRESS")
    with running_ray(None if address == "local" else address):
        from flwr.simulation import run_simulation

        from edgefed.simulation.ray_clients import ray_client_app

        clients = ray_client_app(scenario.clients, scenario.options, engine)
        try:
            run_simulation(server, clients, len(scenario.clients), backend_config=ONE_CORE_EACH)
        except RuntimeError as error:
            raise EdgefedError(f"Flower's simulation engine failed: {_root(error)}") from None
        finally:
            ended.set()
    return result.result()


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error
