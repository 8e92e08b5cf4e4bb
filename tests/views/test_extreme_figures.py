"""Any figure that the protocol lets a device send leaves every view whole and readable."""

import re

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from edgefed_common.step_cost import StepCost
from edgefed_server.comparison.groups import by_workload
from edgefed_server.comparison.picture import draw_comparison
from edgefed_server.events import RoundDone
from edgefed_server.records import ClientRecord, RoundRecord
from edgefed_server.report import write_report
from tests.views.runs import make_run
from tests.views.staged import ask, device, make_busy, staged

EXTREMES = [0.0, 5e-324, 1e-320, 2.5e-305, 1e-300, 1e-12, 1e12]
AMOUNTS = st.lists(st.sampled_from([*EXTREMES, 1.0]), min_size=1, max_size=3)


def for_any_amounts(test):
    for amount in EXTREMES:
        test = example([amount] * 3)(test)
    limits = {"max_examples": 8, "deadline": None, "suppress_health_check": list(HealthCheck)}
    return settings(derandomize=True, database=None, **limits)(given(AMOUNTS)(test))


def round_that_cost(number, amount):
    shared = dict.fromkeys(("cpu_seconds", "ram_mb", "energy_joules"), amount)
    shared |= {"round": number, "bytes_up": 0, "bytes_down": 0}
    rate = 1000 / amount if amount else None
    rates = {"samples_per_second": rate, "samples_per_second_per_watt": rate}
    client = ClientRecord(client="odd", status="trained", temperature_c=-100.0, **shared, **rates)
    scores = {"client_loss": amount, "client_accuracy": 0.5}
    record = RoundRecord(clients_ok=1, clients_failed=0, round_seconds=amount, **shared, **scores)
    return record, [client]


def assert_readable(page):
    text = re.sub(r"<[^>]*>", " ", page.partition("<main>")[2].partition("</main>")[0])
    assert not re.search(r"\b(nan|inf)\b", page.partition("<main>")[2])
    assert not re.search(r"[\d,]{16}", text)


@pytest.mark.slow
@for_any_amounts
def test_the_report_and_its_picture(tmp_path, amounts):
    folder = make_run(tmp_path, rounds=0, rounds_run=len(amounts))
    for number, amount in enumerate(amounts, 1):
        folder.append(*round_that_cost(number, amount))
    write_report(folder)
    assert_readable((tmp_path / "report.html").read_text())


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with staged(tmp_path_factory.mktemp("stage")) as stage:
        make_busy(stage)
        yield stage


@for_any_amounts
def test_the_dashboard_and_the_metrics(stage, amounts):
    rounds = [round_that_cost(number, amount) for number, amount in enumerate(amounts, 1)]
    stage.status = replace(
        stage.status,
        events=[*stage.status.events[:2], *(RoundDone(*one, None, None) for one in rounds)],
        devices=[device("odd", last_measured=rounds[-1][1][0])],
    )
    page, metrics = ask(stage, "/"), ask(stage, "/metrics")
    assert (page.status, metrics.status) == (200, 200)
    assert_readable(page.text)
    families = text_string_to_metric_families(metrics.text)
    assert all(abs(sample.value) < 1e19 for family in families for sample in family.samples)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("amount", [5e-324, 1e15])
def test_the_picture_of_a_comparison(amount):
    named = {"device": "odd", "board": "b", "engine": "litert", "model": "m", "optimizer": "sgd"}
    named |= {"threads": 1, "parameters": 1, "batch_size": 1, "minibatch_ms": max(amount, 1e-15)}
    cost = StepCost(**dict.fromkeys(StepCost.__struct_fields__, amount) | named)
    assert draw_comparison(by_workload([cost])).startswith(b"\x89PNG")
