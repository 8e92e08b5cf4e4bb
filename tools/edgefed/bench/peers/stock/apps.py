"""A stock Flower app, for a SuperLink and for the simulation engine."""

from functools import partial
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from edgefed.bench.peers.stock.task import StockTask, Weights

client_app = ClientApp()
server_app = ServerApp()


@client_app.train()
def train(message: Message, context: Context) -> Message:
    task, client, weights = _unpack(message, context)
    weights, rows = task.fit(client, weights)
    content = {"arrays": ArrayRecord(weights), "metrics": MetricRecord({"num-examples": rows})}
    return Message(RecordDict(content), reply_to=message)  # type: ignore[arg-type]


@client_app.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    task, client, weights = _unpack(message, context)
    loss, rows, accuracy = task.evaluate(client, weights)
    metrics = MetricRecord({"num-examples": rows, "loss": loss, "accuracy": accuracy})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def _unpack(message: Message, context: Context) -> tuple[StockTask, int, Weights]:
    task = StockTask.load(message.content.config_records["config"]["task"])
    weights = message.content.array_records["arrays"].to_numpy_ndarrays()
    return task, int(context.node_config["partition-id"]), weights


@server_app.main()
def main(grid: Grid, context: Context) -> None:
    serve(grid, str(context.run_config["task"]))


def serve(grid: Grid, task_file: str) -> None:
    task, config = StockTask.load(task_file), ConfigRecord({"task": task_file})
    FedAvg(
        min_train_nodes=task.clients,
        min_evaluate_nodes=task.clients,
        min_available_nodes=task.clients,
        evaluate_metrics_aggr_fn=partial(_note, task),
    ).start(
        grid,
        ArrayRecord(task.first_weights()),
        task.rounds,
        train_config=config,
        evaluate_config=config,
    )


def _note(task: StockTask, replies: list[Any], rows_key: str) -> MetricRecord:
    task.note_round([(r["metrics"][rows_key], r["metrics"]["accuracy"]) for r in replies])
    return MetricRecord()
