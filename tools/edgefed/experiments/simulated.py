"""A sweep's runs as simulations, side by side.

Each has a process of its own: its memory is its own, and its death takes no other run with it.
"""

import functools
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from edgefed.experiments.extra_scores import LastFive, has_tflite_micro, micro_accuracy
from edgefed.experiments.folder import SweepFolder
from edgefed.experiments.measures import Figures
from edgefed.experiments.sweep_file import Sweep
from edgefed.experiments.trials import Recipe, Trial, blaming
from edgefed.simulation.in_process import simulate_in_process
from edgefed.simulation.scenario import Scenario
from edgefed_common.data import Survey, Table, hold_out
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.toolchain import PRECISIONS, Precision
from edgefed_models import layers
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.lineage import lineage_of
from edgefed_server.schema import agree_with_model
from edgefed_server.training import read_server_file

Outcome = tuple[Trial, str | None]
"""A run that has ended, and why it failed if it did."""


def check_simulations(sweep: Sweep, trials: Sequence[Trial]) -> None:
    """Divide the data as each run will, and fit each model to its data. The second can be slow."""
    sizes: dict[object, set[str]] = {}
    for trial in trials:
        recipe, settings, table = trial.recipe, trial.recipe.settings, _table_of(trial)
        key = (
            id(table),
            recipe.partition,
            recipe.clients,
            settings.seed,
            settings.test_data,
            settings.windowing,
        )
        with blaming(sweep, trial.point):
            if key not in sizes:
                sizes[key] = set(_scenario(recipe, table).clients)
            for name in sorted({*settings.devices} - sizes[key]):
                raise InputError(f"no client {name!r}; a simulation's are client-0, client-1, ...")
            clients = len(settings.devices or sizes[key])
            if (needed := max(settings.min_clients, settings.quorum or 0)) > clients:
                raise InputError(f"min_clients or quorum asks for {needed} of {clients} clients")
    surveys: dict[Table, dict[str, Survey]] = {}
    toolchain = KerasToolchain()
    for trial in {
        (id(t.table), t.recipe.settings.model): t for t in trials if not t.start
    }.values():
        settings, table = trial.recipe.settings, _table_of(trial)
        with blaming(sweep, trial.point):
            if lineage_of(settings.model) or settings.window or settings.task != "classification":
                continue  # Its schema takes more than one survey.
            if table not in surveys:
                surveys[table] = {table.name: hold_out(table).survey()}
            demands_on = functools.partial(toolchain.demands, settings)
            schema = agree_with_model(surveys[table], settings.max_weight_ratio, demands_on).schema
            architecture = toolchain.describe(settings, schema)
            if unsupported := layers.unsupported(architecture, training=True):
                raise InputError(f"no plan can train {', '.join(unsupported)}; replace that")


def run_simulations(trials: Sequence[Trial], folder: SweepFolder, jobs: int) -> Iterator[Outcome]:
    context = multiprocessing.get_context("forkserver")
    private = any(trial.recipe.settings.private for trial in trials)
    context.set_forkserver_preload([__name__, *["dp_accounting"] * private])
    waiting = deque(trials)
    running: dict[Connection, tuple[Trial, BaseProcess]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                trial = waiting.popleft()
                ours, theirs = context.Pipe(duplex=False)
                arguments = (trial.recipe, _table_of(trial), folder, theirs)
                process = context.Process(target=_work, args=arguments, daemon=True)
                process.start()
                theirs.close()
                running[ours] = trial, process
            for ready in wait(list(running)):
                assert isinstance(ready, Connection)
                yield running[ready][0], _failure(ready, running.pop(ready)[1])
    finally:
        for _, unfinished in running.values():
            unfinished.kill()
            unfinished.join()


def _failure(pipe: Connection, process: BaseProcess) -> str | None:
    with pipe:
        try:
            failure: str | None = pipe.recv()
        except EOFError:
            failure = "its process died, perhaps for lack of memory; try fewer --jobs"
    process.join()
    return failure


def _work(recipe: Recipe, table: Table, folder: SweepFolder, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _simulate(recipe, table, folder)
        pipe.send(None)
    except (EdgefedError, OSError) as error:
        pipe.send(str(error))


def _exit_with_parent() -> None:
    """Left running, it would write into the folder of the sweep that resumes."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _simulate(recipe: Recipe, table: Table, folder: SweepFolder) -> None:
    settings, run = folder.settings_of(recipe), folder.run_folder(recipe.run)
    scenario = _scenario(recipe, table)
    last_five = LastFive(table) if "last5" in recipe.extras else None
    simulate_in_process(scenario, settings, run, workers=1, publisher=last_five)
    extras: dict[Precision, Figures] = {
        precision: last_five.figures(precision) if last_five else {} for precision in PRECISIONS
    }
    if "micro" in recipe.extras and has_tflite_micro() and run.schema().classes:
        test = scenario.set_aside or read_server_file(str(settings.test_data), recipe.options)
        accuracy = micro_accuracy(run.model("int8"), test.rows(run.schema()))
        for figures in extras.values():
            figures["micro_accuracy"] = accuracy
    folder.record(recipe, extras)


def _scenario(recipe: Recipe, table: Table) -> Scenario:
    assert recipe.partition is not None
    return Scenario.divide(
        table, recipe.partition, recipe.clients, recipe.settings, recipe.options, recipe.test_by
    )


def _table_of(trial: Trial) -> Table:
    assert trial.table is not None
    return trial.table
