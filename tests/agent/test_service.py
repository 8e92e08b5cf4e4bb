"""Both `install-service` commands, always against a scratch root."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from edgefed.cli.server import server
from edgefed_agent.config import DataSet
from edgefed_agent.holdings import Holdings
from edgefed_agent.service import agent_unit
from edgefed_agent.state import AgentState
from edgefed_common import service_units
from edgefed_common.data import DataOptions
from edgefed_common.errors import InputError
from edgefed_common.messages import Published
from edgefed_common.schema import Schema
from edgefed_server.config import ServerConfig
from edgefed_server.state import ServerState
from tests.agent.samples import write_readings
from tests.conftest import skip_unless_ci

pytestmark = pytest.mark.programs("systemctl", "systemd-analyze", "systemd-sysusers")

AGENT_UNIT = "etc/systemd/system/edgefed-agent.service"


@pytest.fixture
def root(tmp_path, monkeypatch):
    if os.geteuid():
        skip_unless_ci("needs root")
    program = tmp_path / "my 100% venv" / "edgefed"
    program.parent.mkdir()
    program.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "argv", [str(program)])
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def readings():
    """Outside pytest's own folder, which no other user can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        file = write_readings(Path(folder) / "logs" / "readings.csv")
        file.parent.chmod(0o755)
        file.chmod(0o644)
        yield file


def verified(unit):
    """The unit's settings, once systemd has found nothing to say about it."""
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    return dict(line.split("=", 1) for line in unit.read_text().splitlines() if "=" in line)


def exposure(unit):
    """systemd's own score, from 0 to 10. An unhardened service has 9.6."""
    line = ["systemd-analyze", "security", "--offline=true", unit]
    return float(subprocess.check_output(line, text=True).rsplit(": ", 1)[1].split()[0])


def service_uid(root):
    (line,) = (root / "etc/passwd").read_text().splitlines()
    assert line.startswith("edgefed-agent:") and line.endswith("nologin")
    return int(line.split(":")[2])


def test_the_agents_unit_is_valid_hardened_limited_and_enabled(agent, root):
    agent("configure", "--threads", 2)
    agent("install-service", "--root", root)
    unit = verified(root / AGENT_UNIT)
    assert unit["ExecStart"].endswith('100%% venv/edgefed" run --state-dir /var/lib/edgefed-agent')
    assert (unit["User"], unit["Restart"], unit["Type"]) == ("edgefed-agent", "always", "notify")
    assert (unit["CPUQuota"], unit["PrivateDevices"]) == ("200%", "yes")
    assert {"WatchdogSec", "MemoryMax", "Nice"} <= unit.keys()
    assert exposure(root / AGENT_UNIT) < 3.5
    assert (root / "etc/systemd/system/multi-user.target.wants/edgefed-agent.service").is_symlink()


def test_the_unit_hides_no_data_that_is_put_in_tmp_later(state):
    config = replace(state.joined().config, data=DataSet("/srv/link.csv", DataOptions()))
    assert "PrivateTmp=yes" not in agent_unit(Path("/opt/edgefed-agent"), config, [])


def test_the_keras_engine_may_reach_the_gpu(agent, root):
    (root / "etc").mkdir()
    (root / "etc/group").write_text("video:x:44:\n")
    agent("configure", "--engine", "keras")
    agent("install-service", "--root", root)
    unit = verified(root / AGENT_UNIT)
    assert (unit["PrivateDevices"], unit["SupplementaryGroups"]) == ("no", "video")


def test_the_state_comes_along_for_the_services_user_alone(agent, state, root):
    state.keep_model(b"a model", Schema(("a",), ("x", "y"), (0.0,), (1.0,), (1,)))
    agent("install-service", "--root", root)
    brought = AgentState(root / "var/lib/edgefed-agent")
    assert (brought.joined(), brought.model()) == (state.joined(), state.model())
    for path in (brought.folder, *brought.folder.iterdir()):
        assert (path.stat().st_uid, path.stat().st_mode & 0o077) == (service_uid(root), 0)


def test_live_models_come_along_and_stay_readable_for_applications(agent, state, root):
    schema = Schema(("a",), ("x", "y"), (0.0,), (1.0,), (1,))
    Holdings(state).keep_live(Published("pump", 3, "", schema, b"a model", ()))
    for baseline in (state.baseline, state.published.baseline("pump")):
        baseline.path.write_bytes(b"a baseline")
    agent("install-service", "--root", root)
    target = AgentState(root / "var/lib/edgefed-agent")
    brought = target.published
    for baseline in (target.baseline, brought.baseline("pump")):
        assert baseline.path.read_bytes() == b"a baseline"
    assert (brought.read("pump").version, brought.options().label) == (3, "mode")
    for path in (brought.folder, *brought.folder.iterdir()):
        assert (path.stat().st_uid, path.stat().st_mode & 0o026) == (service_uid(root), 0o004)
    assert verified(root / AGENT_UNIT)["StateDirectoryMode"] == "0711"


def test_installing_again_keeps_the_services_settings_until_a_new_join(agent, state, root):
    agent("install-service", "--root", root)
    file = root / "var/lib/edgefed-agent/agent.json"
    file.write_text(file.read_text().replace('"threads": 1', '"threads": 3'))
    agent("install-service", "--root", root)
    assert "CPUQuota=300%" in (root / AGENT_UNIT).read_text()
    state.joined_file.write_text(state.joined_file.read_text().replace("the-cred", "new-cred"))
    agent("install-service", "--root", root)
    assert "new-credential" in file.read_text()


@pytest.mark.programs("setfacl")
@pytest.mark.parametrize(
    ("data", "closed", "permission"),
    [
        ("logs/readings.csv", "logs/readings.csv", "r"),
        ("logs/readings.csv", ".", "x"),
        ("logs/*.csv", "logs", "rx"),
    ],
)
def test_data_that_the_service_cannot_read_is_refused_with_a_fix_that_works(
    agent, root, readings, data, closed, permission
):
    top = readings.parent.parent
    agent("configure", "--dataset", "more", "--data", top / data)
    (top / closed).chmod(0o711 if permission == "rx" else 0o700)
    with pytest.raises(InputError, match="service's user cannot read") as refusal:
        agent("install-service", "--root", root)
    assert f"setfacl -m u:edgefed-agent:{permission} {top / closed}`" in str(refusal.value)
    assert os.getresuid() == (0, 0, 0)
    assert not (root / AGENT_UNIT).exists() and not (root / "var").exists()
    rule = f"u:{service_uid(root)}:{permission}"
    if subprocess.run(["setfacl", "-m", rule, top / closed]).returncode:
        shutil.chown(top / closed, service_uid(root))  # This file system has no such lists.
    agent("install-service", "--root", root)
    assert (root / AGENT_UNIT).exists()


@pytest.mark.parametrize(("port", "capability"), [(8443, ""), (443, "CAP_NET_BIND_SERVICE")])
def test_the_servers_unit_is_valid_and_runs_as_the_owner_of_its_state(root, port, capability):
    state = ServerState.create(root.parent / "the $server; 5%", ServerConfig(fleet_port=port))
    os.chown(state.path, pwd.getpwnam("daemon").pw_uid, -1)
    line = ["install-service", "--root", str(root), "--state-dir", str(state.path)]
    CliRunner().invoke(server, line, catch_exceptions=False)
    file = root / "etc/systemd/system/edgefed-server.service"
    unit = verified(file)
    assert unit["ExecStart"].endswith(f'server run --state-dir "{root.parent}/the $$server; 5%%"')
    assert (unit["User"], unit["CapabilityBoundingSet"]) == ("daemon", capability)
    assert exposure(file) < 4


def test_a_line_end_in_a_path_cannot_add_a_setting():
    with pytest.raises(InputError, match="cannot name"):
        service_units.unit_text("a unit", ["/bin/true", "/srv/a\nUser=root"], {})


def test_sudo_finds_the_state_of_the_user_who_called_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SUDO_USER", "daemon")
    theirs = Path(pwd.getpwnam("daemon").pw_dir) / "state"
    assert service_units.sudo_users_folder(tmp_path / "state") == theirs
    (tmp_path / "state").mkdir()
    assert service_units.sudo_users_folder(tmp_path / "state") == tmp_path / "state"
