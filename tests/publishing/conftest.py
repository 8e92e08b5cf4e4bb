import asyncio
import subprocess
import threading
from dataclasses import dataclass

import pytest
from aiohttp import web

from edgefed_server.config import ServerConfig
from edgefed_server.provider.polls import PollRecord
from edgefed_server.provider.routes import provider_app
from edgefed_server.registry.registry import Registry
from edgefed_server.state import ServerState


@pytest.fixture
def state(tmp_path):
    return ServerState.create(tmp_path / "state", ServerConfig())


@pytest.fixture
def registry(state):
    return Registry(state.models_folder, state.signing_key)


@pytest.fixture
def polls(state):
    return PollRecord(state.path / "polls.json")


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes


@dataclass
class Provider:
    url: str

    def curl(self, path, *options, **headers):
        for name, value in headers.items():
            options += ("-H", f"{name.replace('_', '-')}: {value}")
        line = ["curl", "-sSig", "--noproxy", "*", "--path-as-is", *options, f"{self.url}/{path}"]
        head, _, body = subprocess.check_output(line).partition(b"\r\n\r\n")
        status, *fields = head.decode().split("\r\n")
        return Reply(int(status.split()[1]), dict(field.split(": ", 1) for field in fields), body)


@pytest.fixture
def serve(registry, polls):
    """Starts a provider on a real socket."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    runners = []

    async def listen(token):
        runner = web.AppRunner(provider_app(registry, polls, token))
        runners.append(runner)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return Provider(f"http://127.0.0.1:{runner.addresses[0][1]}/v1/models")

    yield lambda token=None: asyncio.run_coroutine_threadsafe(listen(token), loop).result()
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
