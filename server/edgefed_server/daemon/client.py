"""The commands' end of the admin calls."""

import http.client
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.daemon.jobs import Job, News, Schedule, Target
from edgefed_server.state import ADMIN_SECRET, ServerState, in_use
from edgefed_server.status import RunStatus, ServerStatus

_TIMEOUT_S = 60
_POLL_S = 0.2
_STARTING_S = 30


class NotRunningError(EdgefedError):
    """No daemon answers for this state folder."""


class Admin:
    def __init__(self, state: ServerState) -> None:
        self._state = state

    def status(self) -> ServerStatus:
        status: ServerStatus = self._call("GET", "status", None, ServerStatus)
        return status

    def submit(self, job: Job) -> RunStatus:
        run: RunStatus = self._call("POST", "runs", job, RunStatus)
        return run

    def resume(self, folder: Path) -> RunStatus | None:
        """None if that run has already finished."""
        run: RunStatus | None = self._call(
            "POST", "resume", Target(str(folder.resolve())), RunStatus | None
        )
        return run

    def stop(self, folder: Path | None = None) -> RunStatus | None:
        target = Target(str(folder.resolve()) if folder else None)
        run: RunStatus | None = self._call("POST", "stop", target, RunStatus | None)
        return run

    def schedule(self, schedule: Schedule) -> bool:
        """Returns whether it replaced another."""
        return bool(self._call("POST", "schedules", schedule, bool))

    def dismiss_revoked(self) -> None:
        self._call("POST", "dismiss", None, None)

    def follow(
        self, run: RunStatus, on_news: Callable[[News], None] = lambda news: None
    ) -> RunStatus:
        """Pass on what happens in a run, from its start, and return it when it is over."""
        cursor = 0
        while True:
            news: News = self._call(
                "GET", f"runs/{run.id}/news/{cursor}", None, News, patient=False
            )
            on_news(news)
            if news.run.over:
                return news.run
            cursor = news.cursor
            time.sleep(_POLL_S)

    def _call(
        self, method: str, path: str, body: object, reply_type: Any, patient: bool = True
    ) -> Any:
        status, content = self._exchange(method, f"/v1/{path}", body, patient)
        if status == 401:
            raise EdgefedError(
                f"{self._state.path / ADMIN_SECRET} is not the secret that the server started "
                "with; restart the server"
            )
        if status != 200:
            text = content.decode(errors="replace")
            raise InputError(text) if status == 400 else EdgefedError(text)
        try:
            return msgspec.json.decode(content, type=reply_type)
        except msgspec.DecodeError as error:
            raise EdgefedError(
                f"cannot read the server's answer ({error}); restart it after an upgrade"
            ) from None

    def _exchange(self, method: str, path: str, body: object, patient: bool) -> tuple[int, bytes]:
        url = self._state.config.admin_url
        headers = {"Authorization": f"Bearer {self._state.admin_secret()}"}
        content = None if body is None else msgspec.json.encode(body)
        deadline = time.monotonic() + (_STARTING_S if patient else 0)
        # With no daemon, anybody could be listening on the port, and would learn the secret.
        while in_use(self._state.path):
            try:
                connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=_TIMEOUT_S)
                with closing(connection):
                    connection.request(method, path, content, headers)
                    response = connection.getresponse()
                    return response.status, response.read()
            except (OSError, http.client.HTTPException) as error:
                if not isinstance(error, ConnectionRefusedError) or time.monotonic() >= deadline:
                    raise NotRunningError(
                        f"the server does not answer at {url}; see its log, and restart it if "
                        "server.toml has changed"
                    ) from None
                time.sleep(_POLL_S)
        raise NotRunningError(
            f"the server of {self._state.path} is not running; start it with `edgefed server run`"
        )
