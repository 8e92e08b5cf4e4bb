import csv
import json
import time
import zlib

import msgspec
import pytest

from edgefed_agent.bench import GeneratedRows, measure
from edgefed_agent.engines import Engines
from edgefed_agent.meters import Meter
from edgefed_agent.trial import BUILT_IN_WORKLOAD
from edgefed_common.engine import CancelledError
from edgefed_common.errors import InputError
from edgefed_common.messages import BenchReply, Usage
from edgefed_common.plan import Plan
from edgefed_common.step_cost import step_cost
from edgefed_common.workload import Workload
from edgefed_server.comparison.folder import ComparisonFolder
from edgefed_server.comparison.groups import by_workload
from edgefed_server.comparison.picture import draw_comparison

WORKLOAD = Workload.read(BUILT_IN_WORKLOAD)
PLAN = Plan.from_bytes(WORKLOAD.plan)


def cost(device, board="Pi 4", seconds=2.0, joules=None, estimated=False, model="bean-cnn"):
    """100 minibatches of 32 rows."""
    usage = Usage(seconds, 1.0, 90.0, joules, estimated)
    reply = BenchReply(board, "litert", 1, 3200, usage, {"data": 0.001, "forward": seconds / 400})
    return step_cost(device, model, PLAN, reply)


def test_a_lone_device_times_every_phase_of_the_built_in_model(agent, state):
    state.joined_file.unlink()
    figures = json.loads(agent("bench", "--seconds", 1, "--power", "5", "--json").stdout)
    # 16 x 3 + 16, 16 x 16 x 3 + 16, 128 x 32 + 32 and 32 x 7 + 7
    assert (figures["model"], figures["parameters"]) == ("bean-cnn", 64 + 784 + 4128 + 231)
    assert min(figures[f"{phase}_ms"] for phase in ("data", "forward", "backward")) > 0
    assert min(figures["loss_ms"], figures["optimizer_ms"]) >= 0
    assert figures["energy_estimated"] and figures["ram_mb"] > 10


def test_slow_rows_show_as_data_loading_and_every_sample_counted_was_trained_on():
    class SlowRows(GeneratedRows):
        taken = 0

        def take(self, positions):
            self.taken += len(positions)
            time.sleep(len(positions) * 1e-4)
            return super().take(positions)

    rows, marks = SlowRows(PLAN), []

    def start_energy():
        marks.append(rows.taken)
        return lambda: marks.append(rows.taken)

    reply = measure(WORKLOAD, rows, Engines(), Meter(start_energy=start_energy), 0.1)
    assert reply.phase_seconds["data"] >= 32 * 1e-4
    assert reply.samples == marks[1] - marks[0]


def test_a_benchmark_that_nobody_waits_for_ends():
    with pytest.raises(CancelledError):
        measure(WORKLOAD, GeneratedRows(PLAN), Engines(), Meter(), 600, lambda: True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a workload"),
        (b"current,mode\n1,idle\n", "not a workload"),
        (BUILT_IN_WORKLOAD.read_bytes()[:-3], "damaged or cut short"),
        (b"EFWORK\1\0" + zlib.compress(b"something else"), "damaged or cut short"),
        (b"EFWORK\2\0", "newer edgefed"),
    ],
    ids=range(5),
)
def test_a_file_that_is_no_workload_is_refused(agent, tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        agent("bench", tmp_path / "file")


def test_efficiency_is_samples_a_second_for_each_watt():
    figures = cost("a", seconds=2.0, joules=8.0)
    assert (figures.minibatch_ms, figures.samples_per_second, figures.watts) == (20, 1600, 4)
    assert (figures.samples_per_second_per_watt, figures.minibatch_joules) == (400, 0.08)
    assert cost("a").watts is None and cost("a", joules=0.0).watts is None
    with pytest.raises(ValueError, match="no time"):
        cost("a", seconds=0.0)


def test_devices_are_averaged_by_type_and_an_estimate_never_dilutes_a_measurement():
    costs = [
        cost("a", seconds=2.0, joules=8.0),
        cost("b", seconds=4.0, joules=100.0, estimated=True),
        cost("c", "Pi 3", joules=32.0, estimated=True),
        cost("d", "$\\frac$ <b>"),
    ]
    workloads = by_workload(costs)
    ((odd, pi3, pi4),) = workloads.values()
    assert (pi4.devices, pi4.minibatch_ms, pi4.phase_ms) == (2, 30, {"data": 1, "forward": 7.5})
    assert (pi4.samples_per_second_per_watt, pi4.energy_estimated) == (400, False)
    assert (pi3.samples_per_second_per_watt, pi3.energy_estimated) == (100, True)
    assert odd.samples_per_second_per_watt is None
    assert draw_comparison(workloads).startswith(b"\x89PNG")


def test_a_comparison_grows_by_models_and_a_repeat_replaces_its_figure(tmp_path):
    folder = ComparisonFolder(tmp_path / "out")
    folder.add(WORKLOAD, [cost("a"), cost("b", "=1+1")])
    folder.add(msgspec.structs.replace(WORKLOAD, model="mlp"), [cost("a", model="mlp")])
    folder.add(WORKLOAD, [cost("a", seconds=3.0)])
    rows = list(csv.DictReader((folder.path / "comparison.csv").read_text().splitlines()))
    seen = [(row["device"], row["model"], row["minibatch_ms"], row["watts"]) for row in rows]
    assert seen == [
        ("a", "bean-cnn", "30.0", ""),
        ("b", "bean-cnn", "20.0", ""),
        ("a", "mlp", "20.0", ""),
    ]
    assert not rows[1]["board"].startswith("=")
    (folder.path / "comparison.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer edgefed"):
        folder.check_usable()
