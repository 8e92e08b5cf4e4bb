"""Flower's deprecated server and client, where one process with Keras serves every round.

It takes a task file and a port. With a client's number too, it is that client.
"""

import sys
from typing import Any

from flwr.client import NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg

from edgefed.bench.peers.stock.task import StockTask, Weights


class _Client(NumPyClient):
    def __init__(self, task: StockTask, number: int) -> None:
        self._task, self._number = task, number

    def fit(self, parameters: Weights, config: Any) -> tuple[Weights, int, dict[str, Any]]:
        return *self._task.fit(self._number, parameters), {}

    def evaluate(self, parameters: Weights, config: Any) -> tuple[float, int, dict[str, Any]]:
        loss, rows, accuracy = self._task.evaluate(self._number, parameters)
        return loss, rows, {"accuracy": accuracy}


def _serve(task: StockTask, address: str) -> None:
    def note(scores: list[tuple[int, Any]]) -> dict[str, Any]:
        task.note_round([(rows, metrics["accuracy"]) for rows, metrics in scores])
        return {}

    strategy = FedAvg(
        min_fit_clients=task.clients,
        min_evaluate_clients=task.clients,
        min_available_clients=task.clients,
        accept_failures=False,
        initial_parameters=ndarrays_to_parameters(task.first_weights()),
        evaluate_metrics_aggregation_fn=note,
    )
    start_server(server_address=address, config=ServerConfig(task.rounds), strategy=strategy)


def main(task_file: str, port: str, number: str | None = None) -> None:
    task, address = StockTask.load(task_file), f"127.0.0.1:{port}"
    if number is None:
        _serve(task, address)
    else:
        client = _Client(task, int(number)).to_client()
        start_client(server_address=address, client=client, insecure=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
