"""The same short training session in this process, which Flower's engines must agree with."""

import numpy as np

from edgefed.simulation.in_process import simulate_in_process
from edgefed.simulation.scenario import Scenario
from edgefed_common.data import DataOptions, read_table
from edgefed_common.settings import Settings
from edgefed_server.run_folder import RunFolder
from tests.training.conftest import blobs


def write_rows(path):
    rows = (",".join([*map(repr, map(float, x)), label]) for x, label in zip(*blobs(), strict=True))
    path.write_text("\n".join(["a,b,c,d,e,f,tree", *rows, ""]))
    return path


def in_process(data, clients, folder, **values):
    settings = Settings(**values)
    scenario = Scenario.divide(read_table(data), "iid", clients, settings, DataOptions())
    simulate_in_process(scenario, settings, RunFolder(folder))
    return scenario, RunFolder(folder)


def assert_same_run(run, reference):
    assert run.summary().status == "completed"
    assert {path.name for path in run.path.iterdir()} == {p.name for p in reference.path.iterdir()}
    for precision in ("float32", "float16", "int8"):
        assert run.model(precision) == reference.model(precision), precision
    assert run.summary().clients == reference.summary().clients
    losses = [[record.client_loss for record in folder.rounds()] for folder in (run, reference)]
    np.testing.assert_array_equal(*losses)
    assert losses[0][-1] < losses[0][0]
