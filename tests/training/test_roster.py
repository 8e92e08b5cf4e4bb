"""Who takes part, when links break."""

import threading
from contextlib import closing

import numpy as np
import pytest
from flwr.app import Error, Message

from edgefed.simulation.grid import InProcessGrid
from edgefed_agent.client_app import client_app
from edgefed_agent.device import Device
from edgefed_common.data import DataOptions, hold_out
from edgefed_common.messages import UNREACHABLE
from edgefed_common.settings import Settings
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.training import Host, prepare
from edgefed_server.training.roster import Roster

NAMES = {1: "attic", 2: "cellar"}


@pytest.mark.parametrize("names", [{1: "attic"}, {1: "attic", 2: "cellar"}])
def test_a_device_whose_link_broke_in_the_survey_is_asked_again(table, names):
    data = hold_out(table)
    app = client_app(lambda context: Device(names[context.node_id], lambda *_: data))
    breaks = {1}

    def over_a_weak_link(message, context):
        if context.node_id in breaks:
            breaks.clear()
            return Message(Error(UNREACHABLE, "its link was lost"), reply_to=message)
        return app(message, context)

    with closing(InProcessGrid(over_a_weak_link, names)) as grid:
        host = Host(grid, toolchain=None, enrolled=lambda: names)
        roster = Roster(host, Settings(wait_timeout_s=30), "session")
        assert roster.wait_for_start()
        roster.require(1)
        assert (roster.online(), roster.left_out) == (list(names.values()), {})


class Hanging:
    """A ClientApp in which one node never answers. It records each request's node and type."""

    def __init__(self, table):
        data, self.asked, self.end = hold_out(table), [], threading.Event()
        devices = {node: Device(name, lambda *_: data) for node, name in NAMES.items()}
        self._app, self.hangs_on = client_app(lambda context: devices[context.node_id]), "query"

    def __call__(self, message, context):
        self.asked.append((context.node_id, message.metadata.message_type))
        if context.node_id == 2 and message.metadata.message_type.startswith(self.hangs_on):
            self.end.wait(60)
        return self._app(message, context)


class Clocked(InProcessGrid):
    """Records each deadline that was waited out."""

    def __init__(self, app):
        super().__init__(app, NAMES, workers=8)
        self.waited = []

    def send_and_receive(self, messages, *, timeout=None, **more):
        replies = super().send_and_receive(messages, timeout=timeout, **more)
        self.waited += [timeout] * (len(replies) < len(messages))
        return replies


@pytest.fixture
def hanging(table):
    app = Hanging(table)
    with closing(Clocked(app)) as grid:
        yield app, grid, Host(grid, KerasToolchain(), enrolled=lambda: NAMES)
        app.end.set()


@pytest.mark.slow
def test_a_hung_survey_is_not_waited_for_in_every_round(hanging):
    _, grid, host = hanging
    roster = Roster(host, Settings(round_timeout_s=2, wait_timeout_s=3), "session")
    assert roster.wait_for_start()
    for _ in range(5):
        roster.require(1)
    assert (grid.waited, [*roster.left_out]) == ([3], ["cellar"])


@pytest.mark.slow
def test_a_device_that_lacks_the_plan_gets_it_within_the_one_deadline(hanging):
    app, grid, host = hanging
    app.hangs_on = "evaluate"
    cohort = prepare(host, Settings(round_timeout_s=4), DataOptions())
    scores = cohort.evaluate(["attic", "cellar"], np.zeros(cohort.plan.layout.size, "f"), 0)
    assert ([*scores.good], grid.waited) == (["attic"], [4])
    assert app.asked.count((1, "evaluate")) == 2
    assert scores.seconds["attic"] < scores.seconds["cellar"] == 4
