"""The app of tools/flower_app on a real SuperLink, and the proxy rule of docs/flower.md."""

import http.client
import re

import pytest

from edgefed.local.fleet import free_ports, wait_until
from edgefed.local.processes import Processes
from edgefed.local.superlink import LocalSuperLink, wait_for_port
from edgefed_common.data.write import write_csv
from edgefed_server.run_folder import RunFolder
from tests.conftest import ROOT
from tests.flower.agreement import assert_same_run, in_process, write_rows

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("superlink")]


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("superlink")) as started:
        yield started


@pytest.fixture(scope="module")
def link(processes):
    return LocalSuperLink(processes)


def test_two_supernodes_train_the_same_model_as_the_in_process_grid(link, tmp_path, monkeypatch):
    values = {"rounds": 1, "seed": 3}
    data = write_rows(tmp_path / "all.csv")
    scenario, reference = in_process(data, 2, tmp_path / "reference", **values)
    with monkeypatch.context() as nodes_only:
        nodes_only.setenv("EDGEFED_CACHE", str(tmp_path / "cache"))
        for name, table in scenario.clients.items():
            write_csv(table, tmp_path / f"{name}.csv")
            link.add_node(name, {"data": tmp_path / f"{name}.csv", "name": name, "label": "tree"})

    run = RunFolder(tmp_path / "run")
    flwr = link.run(ROOT / "tools" / "flower_app", {"out": run.path, "min-clients": 2, **values})
    wait_until(flwr.succeeded, "flwr run to end", timeout_s=540)

    assert "Completed after 1 round" in flwr.log(), flwr.log()
    assert_same_run(run, reference)
    # The plan came once, in round 0, although every message had a process of its own.
    first, second = (record.bytes_down for record in run.rounds())
    weights_bytes = 4 * run.summary().parameters
    assert second < 2 * 2 * (weights_bytes + 1000) < first


def status_of(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", path, b"", {"Content-Type": "application/protobuf"})
    return connection.getresponse().status


@pytest.mark.programs("nginx")
def test_the_documented_proxy_rule_passes_the_fleet_api_alone(link, processes):
    page = (ROOT / "docs" / "flower.md").read_text()
    rule = "\n".join(re.findall(r"^ *location [^}]*}", page, re.MULTILINE))
    rule = rule.replace("https://127.0.0.1:8000", f"http://127.0.0.1:{link.port}")
    (port,) = free_ports(1)
    scratch = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (processes.folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
        + "".join(f"{name}_temp_path {name}; " for name in scratch)
        + f"server {{ listen 127.0.0.1:{port}; {rule} }} }}"
    )
    line = ["nginx", "-e", "stderr", "-p", processes.folder, "-c", "nginx.conf"]
    wait_for_port(processes.start("nginx", line, {"PATH": "/usr/sbin:/usr/bin:/sbin"}), port)

    control, fleet = "/v1/control/list-runs", "/v1/fleet/pull-messages"
    assert status_of(link.port, control) == 200, "the SuperLink asks for no credential"
    assert status_of(port, fleet) == status_of(link.port, fleet) != 403
    for path in (control, "/v1/fleet/../control/list-runs", "/v1/runtime/pull-messages", "/"):
        assert status_of(port, path) == 403, path
