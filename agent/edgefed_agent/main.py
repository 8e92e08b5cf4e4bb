"""The running agent: a `Device` made from the state folder, at the end of the fleet link."""

import asyncio
import logging
import signal
import threading
from contextlib import suppress
from functools import partial

from edgefed_agent import link
from edgefed_agent.attachments import StoredAttachments
from edgefed_agent.board import board_name
from edgefed_agent.config import check_engine
from edgefed_agent.data_sets import DataSets
from edgefed_agent.device import Device
from edgefed_agent.engines import Engines
from edgefed_agent.holdings import Holdings
from edgefed_agent.memory import room_mb
from edgefed_agent.meters import device_meter
from edgefed_agent.meters.temperature import Thermometer
from edgefed_agent.replies import responder
from edgefed_agent.secure_sums import SecureSums
from edgefed_agent.state import AgentState, Joined
from edgefed_common import release, systemd

log = logging.getLogger(__name__)


def make_device(state: AgentState, joined: Joined, cancelled: threading.Event) -> Device:
    config = joined.config
    check_engine(config)
    thermometer = Thermometer()
    return Device(
        name=joined.membership.name,
        open_data=DataSets(state).open,
        engines=Engines(config.engine, config.threads),
        attachments=StoredAttachments(state.attachments),
        meter=device_meter(config.power, thermometer),
        min_rows=config.min_rows,
        objection=partial(thermometer.objection, config.max_temperature_c),
        cancelled=cancelled.is_set,
        keeper=Holdings(state),
        sums=SecureSums(state.unmasked_sums),
        # Read for each request, so that turning it on does not wait for a restart.
        only_sums=lambda: state.joined().config.require_secure_aggregation,
        room_mb=room_mb,
    )


def run_agent(state: AgentState, joined: Joined) -> None:
    """Serve until SIGTERM or SIGINT, or until the server refuses this device for good."""
    cancelled = threading.Event()
    device = make_device(state, joined, cancelled)
    respond = responder(device.answer)
    description = link.Description(release.VERSION, board_name(), joined.config.engine)

    async def serve() -> None:
        serving = asyncio.create_task(
            link.serve(joined.membership, respond, cancelled, description)
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        watchdog = asyncio.create_task(systemd.feed_watchdog())
        systemd.notify("READY=1")  # Not "connected": a device must boot with its server away.
        try:
            with suppress(asyncio.CancelledError):
                await serving
        finally:
            cancelled.set()
            watchdog.cancel()

    with state.sole_agent():
        if state.published.names():
            try:
                state.open_to_applications()
            except OSError as error:
                log.warning("cannot write %s: %s", error.filename, error.strerror)
        asyncio.run(serve())
