"""A state folder with something in each of its files, and all that an operator can read of it."""

from contextlib import closing

from edgefed_common.settings import Settings
from edgefed_server.config import ServerConfig
from edgefed_server.daemon import schedules
from edgefed_server.daemon.history import History
from edgefed_server.daemon.jobs import Job, Schedule
from edgefed_server.fleet import enrolment
from edgefed_server.provider.polls import POLLS, Poll, PollRecord
from edgefed_server.registry.registry import Registry
from edgefed_server.registry.versions import HeldBack, now
from edgefed_server.state import ServerState
from tests.publishing.models import model


def registry_of(state):
    return Registry(state.models_folder, state.signing_key)


def enrol(state, name):
    return enrolment.redeem(state.store, enrolment.invite(state, name, 600).secret.hex()).credential


def charge(state):
    """Returns how many releases the device has now been charged for."""
    with closing(state.ledger()) as ledger:
        ledger.charge("session", ["pi"], 1.0)
        return ledger.releases("session")["pi"]


def stocked(folder):
    state = ServerState.create(folder, ServerConfig(read_token="token"))
    enrol(state, "pi")
    charge(state)
    job = Job(settings=Settings(), out="runs", name="pets")
    schedules.add(state.store, Schedule(job, 3600))
    small = {**model().files, "float32": b"float32"}
    registry_of(state).publish("pets", model(files=small))
    registry_of(state).hold_back("birds", HeldBack("it learnt nothing", 1, now()))
    polls = PollRecord(folder / POLLS)
    polls.note(Poll("esp", "pets", None, 1, None, 0.0))
    polls.save()
    return state


def contents(folder):
    state = ServerState.open(folder)
    registry, live = registry_of(state), registry_of(state).live("pets")
    with closing(state.ledger()) as ledger:
        releases = ledger.releases("session")
    return {
        "identity": (state.config, state.fingerprint(), state.admin_secret()),
        "keys": state.public_keys(),
        "devices": enrolment.enrolled(state.store),
        "schedules": schedules.listing(state.store, History(state.store)),
        "releases": releases,
        "live": (live, [registry.read(live, file) for file in live.files]),
    }
