import pytest
from click.testing import CliRunner

from edgefed_agent.cli import agent as agent_command
from edgefed_agent.config import Config, DataSet
from edgefed_agent.link import Membership
from edgefed_agent.state import AgentState, Joined
from edgefed_common.data import DataOptions
from tests.agent.samples import write_readings


@pytest.fixture
def readings(tmp_path):
    return write_readings(tmp_path / "readings.csv")


@pytest.fixture
def state(tmp_path, readings):
    """A device that has joined a server which is never contacted."""
    state = AgentState(tmp_path / "state")
    state.create()
    member = Membership("pi-1", "127.0.0.1", 8443, "ab" * 32, "the-credential")
    state.save(Joined(member, Config(data=DataSet(str(readings), DataOptions(label="mode")))))
    return state


@pytest.fixture
def agent(state):
    """Runs a command in this process. Its errors come out as exceptions."""

    def run(*arguments):
        line = [*map(str, arguments), "--state-dir", str(state.folder)]
        return CliRunner().invoke(agent_command, line, catch_exceptions=False)

    return run
