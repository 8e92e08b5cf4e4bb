"""Telling systemd that a service is up and alive. Outside systemd these do nothing."""

import asyncio
import os
import socket
from contextlib import suppress


def notify(state: str) -> None:
    """Send a line of the sd_notify protocol, such as `READY=1`."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(state.encode(), socket.MSG_DONTWAIT, address)


async def feed_watchdog() -> None:
    """Run as a task: if the event loop ever hangs, systemd restarts the service."""
    mine = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    timeout_s = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6
    while mine and timeout_s:
        notify("WATCHDOG=1")
        await asyncio.sleep(timeout_s / 4)
