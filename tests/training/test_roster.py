"""Who takes part, when links break."""

from contextlib import closing

import pytest
from flwr.app import Error, Message

from edgefed.simulation.grid import InProcessGrid
from edgefed_agent.client_app import client_app
from edgefed_agent.device import Device
from edgefed_common.data import hold_out
from edgefed_common.messages import UNREACHABLE
from edgefed_common.settings import Settings
from edgefed_server.training import Host
from edgefed_server.training.roster import Roster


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
