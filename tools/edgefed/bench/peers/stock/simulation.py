"""The stock app on Flower's simulation engine, with a core for each client. Takes a task file."""

import sys

from flwr.serverapp import ServerApp

from edgefed.bench.peers.stock import apps
from edgefed.bench.peers.stock.task import StockTask
from edgefed.simulation.local_ray import ONE_CORE_EACH, running_ray


def simulate(task_file: str) -> None:
    server_app = ServerApp()
    server_app.main()(lambda grid, context: apps.serve(grid, task_file))
    with running_ray():
        from flwr.simulation import run_simulation

        clients = StockTask.load(task_file).clients
        run_simulation(server_app, apps.client_app, clients, backend_config=ONE_CORE_EACH)


if __name__ == "__main__":
    simulate(sys.argv[1])
