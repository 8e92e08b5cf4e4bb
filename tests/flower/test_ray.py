"""`simulate --backend ray`, and what keeps a local Ray on this machine."""

import ipaddress
import os
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace

import psutil
import pytest

from edgefed.local.fleet import EDGEFED, wait_until
from edgefed.local.processes import Processes
from edgefed.simulation import local_ray
from edgefed_common.errors import EdgefedError
from edgefed_server.run_folder import RunFolder
from tests.flower.agreement import assert_same_run, in_process, write_rows

pytestmark = pytest.mark.slow


def addresses_of(pid):
    """Both ends of every socket of a process and its descendants."""
    found = set()
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.Error):
                found |= {e.ip for c in process.net_connections() for e in (c.laddr, c.raddr) if e}
    return {ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in found}


def test_ray_trains_the_same_model_as_the_in_process_grid_on_loopback(tmp_path):
    data = write_rows(tmp_path / "all.csv")
    _, reference = in_process(data, 3, tmp_path / "reference", rounds=3, fraction=0.7)
    flags = ("--data", data, "--clients", 3, "--rounds", 3, "--fraction", 0.7, "--out", "run")
    seen = set()
    with Processes(tmp_path) as processes:
        line = (*EDGEFED, "simulate", "--backend", "ray", *flags)
        simulate = processes.start("simulate", line, {"RAY_ADDRESS": ""})

        def ended():
            seen.update(addresses_of(simulate.process.pid))
            return simulate.succeeded()

        wait_until(ended, "the simulation to end", timeout_s=540, poll_s=1)

    run = RunFolder(tmp_path / "run")
    assert_same_run(run, reference)
    assert run.summary().test_accuracy == reference.summary().test_accuracy
    assert seen and all(address.is_loopback for address in seen), seen


@pytest.fixture
def mock_ray(monkeypatch, tmp_path):
    """Stands in for Ray, and notes what its processes would have inherited."""
    ray = ModuleType("ray")
    ray.starts = []
    ray.init = lambda address, **options: ray.starts.append((address, options, dict(os.environ)))
    ray.shutdown = lambda: None
    ray._private = SimpleNamespace(ray_constants=SimpleNamespace(ENABLE_RAY_CLUSTER=False))
    monkeypatch.setitem(sys.modules, "ray", ray)
    monkeypatch.setattr(local_ray, "check_ray", lambda: None)
    monkeypatch.setattr(local_ray, "import_flower_backend", lambda: None)
    monkeypatch.setenv("EDGEFED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "1")
    return ray


def test_a_local_ray_gets_a_private_home_and_no_statistics_whatever_was_set(mock_ray, tmp_path):
    with local_ray.running_ray():
        assert os.environ["HOME"] == str(tmp_path)
    ((address, options, inherited),) = mock_ray.starts
    assert (address, options["resources"]) == ("local", {"TPU": 0})
    assert inherited["RAY_USAGE_STATS_ENABLED"] == "0"
    assert inherited["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert Path(inherited["HOME"], "ray_bootstrap_config.yaml").read_text() == "max_workers: 0\n"


def test_ray_is_not_started_if_its_home_cannot_be_made(mock_ray, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(OSError), local_ray.running_ray():
        pass
    assert not mock_ray.starts


def test_ray_is_not_started_if_it_was_imported_for_a_cluster(mock_ray):
    mock_ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
    with pytest.raises(EdgefedError, match="loopback"), local_ray.running_ray():
        pass
    assert not mock_ray.starts


def test_without_the_extra_the_message_says_how_to_add_it(monkeypatch):
    monkeypatch.setattr(local_ray, "find_spec", lambda name: None)
    with pytest.raises(EdgefedError, match=r"pip install '.\[ray\]'"), local_ray.running_ray():
        pass
