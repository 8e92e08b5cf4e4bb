"""Parts of a fleet inside the test's own process, where a test can script them."""

import asyncio
import socket
import threading
from contextlib import suppress

import msgspec

from edgefed.local.fleet import free_ports, wait_until
from edgefed_agent import link
from edgefed_agent.device import Device
from edgefed_agent.replies import responder
from edgefed_common import messages
from edgefed_common.data import hold_out, read_table
from edgefed_server.config import ServerConfig
from edgefed_server.fleet import enrolment
from edgefed_server.fleet.grid import FleetGrid
from edgefed_server.fleet.links import Links
from edgefed_server.fleet.port import fleet_app, tls_context
from edgefed_server.listener import Listener
from edgefed_server.state import ServerState

PATIENCE_S = 120


class Background:
    """An event loop on a thread."""

    def __init__(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop)

    def finish(self, coroutine):
        return self.start(coroutine).result(PATIENCE_S)

    def close(self):
        async def cancel_the_rest():
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self.finish(cancel_the_rest())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()


class Port:
    """The real fleet port, without the rest of the daemon."""

    def __init__(self, folder, background, most_served=64):
        self.state = ServerState.create(folder, ServerConfig(fleet_port=free_ports(1)[0]))
        self.links = Links()
        self._background = background
        app, tls = fleet_app(self.state.store, self.links), tls_context(self.state)
        self.listener = Listener(app, most_served, tls)
        background.finish(self.listener.open("127.0.0.1", self.state.config.fleet_port))

    def close(self):
        self._background.finish(self.listener.close())

    def grid(self):
        return FleetGrid(self.links, self._background.loop)

    def wait_online(self, *names):
        wait_until(lambda: {*names} <= self.links.online().keys(), f"{names} to connect")


def joined(state, name):
    return link.join(enrolment.invite(state, name, 600).text())


class Agent:
    """The agent's real link, answering with `respond(message_type, body) -> body`."""

    def __init__(self, background, membership, respond):
        self.cancelled = threading.Event()
        self.serving = background.start(
            link.serve(membership, respond, self.cancelled, link.Description(board="scripted"))
        )

    def end(self):
        self.serving.cancel()


def honest(name, path):
    """A `respond` that answers as a real device on this file would."""
    data = hold_out(read_table(path))
    return responder(Device(name, lambda *_: data).answer)


def altering(respond, message_type, reply_type, alter):
    """`alter` changes each good reply to one type of request."""

    def altered(asked, body):
        reply = respond(asked, body)
        if asked != message_type or not isinstance(reply, bytes):
            return reply
        return msgspec.msgpack.encode(alter(msgspec.msgpack.decode(reply, type=reply_type)))

    return altered


class Brake:
    """An honest `respond` that holds a round open: its nth request to train waits for the test."""

    def __init__(self, respond, *rounds):
        self._respond, self._rounds, self._asked = respond, rounds, 0
        self._reached, self._released = threading.Semaphore(0), threading.Semaphore(0)

    def __call__(self, message_type, body):
        if message_type == messages.TrainRequest.message_type:
            self._asked += 1
            if self._asked in self._rounds:
                self._reached.release()
                self._released.acquire(timeout=PATIENCE_S)
        return self._respond(message_type, body)

    def wait(self):
        assert self._reached.acquire(timeout=PATIENCE_S), "the round never came"

    def release(self):
        self._released.release()


class Wire:
    """A TCP relay to a loopback port, which a test can cut, hold up or make fall silent."""

    def __init__(self, background, target_port):
        self.silent = False
        self.bytes_per_second = None
        self.flowing = threading.Event()
        self.flowing.set()
        self.connections = self.relayed_bytes = 0
        self._background, self._target_port, self._writers = background, target_port, []
        self._server = background.finish(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.port = self._server.sockets[0].getsockname()[1]

    def reroute(self, membership):
        return msgspec.structs.replace(membership, port=self.port)

    def cut(self):
        for writer in self._writers:
            with suppress(OSError):
                writer.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

    def close(self):
        self._background.loop.call_soon_threadsafe(self._server.close)
        self.cut()

    async def _relay(self, reader, writer):
        self.connections += 1
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while chunk := await reader.read(16384):
                while not self.flowing.is_set():
                    await asyncio.sleep(0.01)
                if not self.silent:
                    self.relayed_bytes += len(chunk)
                    writer.write(chunk)
                if self.bytes_per_second:
                    await asyncio.sleep(len(chunk) / self.bytes_per_second)
        if not self.silent:
            writer.close()
