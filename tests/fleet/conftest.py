from contextlib import closing

import pytest

from edgefed.local.fleet import LocalFleet
from edgefed.local.sensor_logs import SensorLog
from edgefed_server.fleet import enrolment
from tests.fleet.stage import Agent, Background, Port, honest, joined


@pytest.fixture
def background():
    with closing(Background()) as loop:
        yield loop


@pytest.fixture
def port(tmp_path, background):
    with closing(Port(tmp_path / "server", background)) as opened:
        yield opened


@pytest.fixture(scope="session")
def shared_fleet(tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp("fleet")) as fleet:
        names = ("pi-0", "pi-1")
        logs = {
            name: SensorLog(fleet.folder / f"{name}.csv", n, 400) for n, name in enumerate(names)
        }
        fleet.add_agents({name: log.path for name, log in logs.items()})
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """A daemon with the agents pi-0 and pi-1, all real processes, put right after each test."""
    shared_fleet.wait_online(["pi-0", "pi-1"])
    yield shared_fleet
    if shared_fleet.server.poll() is not None:
        shared_fleet.start_server()
    while run := shared_fleet.admin.stop():
        shared_fleet.admin.follow(run)
    for name in {"pi-0", "pi-1"} - shared_fleet.agents.keys():
        shared_fleet.start_agent(name)
    assert "Traceback" not in shared_fleet.log("server")


@pytest.fixture
def scripted(fleet, background, tmp_path):
    """Adds to the fleet an agent whose honest answers pass through `wrap`."""
    agents = {}

    def add(name, wrap=lambda respond: respond, route=lambda membership: membership, data=None):
        data = data or SensorLog(tmp_path / f"{name}.csv", 100 + len(agents), 400).path
        respond = wrap(honest(name, data))
        agents[name] = Agent(background, route(joined(fleet.state, name)), respond)
        fleet.wait_online([name])
        return respond

    yield add
    for name, agent in agents.items():
        agent.end()
        enrolment.revoke(fleet.state.store, name)
    if fleet.server.poll() is None:
        fleet.admin.dismiss_revoked()
