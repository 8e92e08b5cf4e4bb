"""Which agents are given a live model, over the real link."""

import msgspec
import pytest

from edgefed_agent.replies import responder
from edgefed_common import messages
from edgefed_common.errors import EdgefedError
from edgefed_server.fleet import deliveries
from edgefed_server.fleet.deliveries import Deliveries
from tests.fleet.stage import PATIENCE_S, Agent, joined
from tests.fleet.stocked import registry_of
from tests.publishing.models import model, schema_of


class Shelf:
    def __init__(self, abilities=messages.ABILITIES, full=False):
        self.abilities, self.full, self.models, self.arrivals = abilities, full, {}, []

    def answer(self, request):
        if isinstance(request, messages.KeepRequest):
            if self.full:
                raise EdgefedError("No space left on device")
            self.models[request.model.name] = request.model.identity
            self.arrivals.append((request.model.name, request.model.version))
        return messages.ModelsReply(self.abilities, self.models)


@pytest.fixture
def deliver(port, background):
    """Connects the shelf as `pi` the first time, and gives what the server knows of it."""
    sender = Deliveries(registry_of(port.state), port.links)

    def settled(shelf):
        if not port.links.online():
            Agent(background, joined(port.state, "pi"), responder(shelf.answer))
            port.wait_online("pi")
        background.finish(sender.settle(PATIENCE_S))
        return sender.holders["pi"]

    return settled


def test_an_agent_that_would_misread_a_version_keeps_the_one_before(port, deliver):
    registry, shelf = registry_of(port.state), Shelf(abilities=("models",))
    for name in ("birds", "pets"):
        registry.publish(name, model())
    assert deliver(shelf).versions == {"birds": 1, "pets": 1}

    marked = msgspec.structs.replace(schema_of(), markers=((-999.0,), (), ()))
    registry.publish("pets", model(2, marked))
    holder = deliver(shelf)
    assert holder.versions == {"birds": 1} and "(markers); upgrade" in holder.lacking["pets"]
    assert shelf.arrivals == [("birds", 1), ("pets", 1)]


def test_a_model_that_an_agent_could_not_store_is_sent_again(port, deliver):
    registry_of(port.state).publish("pets", model())
    holder = deliver(shelf := Shelf(full=True))
    assert holder.lacking == {"pets": "No space left on device"}

    shelf.full = False
    assert not deliver(shelf).versions
    holder.retry_at -= deliveries._RETRY_S
    assert (deliver(shelf).versions, holder.lacking) == ({"pets": 1}, {})
