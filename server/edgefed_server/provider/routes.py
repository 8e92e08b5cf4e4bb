"""The model port: manifests and files over HTTP, for ESP32s, curl and caches."""

import asyncio
import hmac
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator

from aiohttp import hdrs, web

from edgefed_common.errors import EdgefedError
from edgefed_common.stored import to_json
from edgefed_server.provider.downloads import Download, answer, tag_of
from edgefed_server.provider.polls import Poll, PollRecord, read_poll
from edgefed_server.registry.catalog import NAME_PATTERN, NoVersionError
from edgefed_server.registry.registry import Registry
from edgefed_server.registry.versions import BUNDLES, SERVED, Index, manifest

log = logging.getLogger(__name__)

_SAVE_POLLS_EVERY_S = 60
_DOWNLOADS_IN_MEMORY = 16

_Address = tuple[str, int, str | None]
"""A name, a version, and a file or None for the manifest."""


def provider_app(registry: Registry, polls: PollRecord, read_token: str | None) -> web.Application:
    provider = _Provider(registry, polls, read_token)
    app = web.Application()
    version = f"/v1/models/{{name:{NAME_PATTERN}}}/{{version:latest|[1-9][0-9]{{0,9}}}}"
    for path in (version, version + "/{file}"):
        app.router.add_get(path, provider.get)
    app.cleanup_ctx.append(provider.saving_polls)
    return app


class _Provider:
    def __init__(self, registry: Registry, polls: PollRecord, read_token: str | None) -> None:
        self._registry = registry
        self._polls = polls
        self._read_token = read_token
        self._downloads: OrderedDict[_Address, asyncio.Task[Download]] = OrderedDict()
        self._last_failure = ""

    async def saving_polls(self, app: web.Application) -> AsyncIterator[None]:
        async def save_often() -> None:
            while True:
                await asyncio.sleep(_SAVE_POLLS_EVERY_S)
                await asyncio.to_thread(self._polls.save)

        saver = asyncio.create_task(save_often())
        yield
        saver.cancel()
        self._polls.save()

    async def get(self, request: web.Request) -> web.StreamResponse:
        if not self._authorised(request):
            response = _refusal(401, "send the read token, as `Authorization: Bearer TOKEN`")
            response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
            return response
        try:
            return await self._serve(request)
        except NoVersionError as error:
            return _refusal(404, str(error))
        except (EdgefedError, OSError) as error:
            if str(error) != self._last_failure:  # A whole fleet will meet the same one.
                self._last_failure = str(error)
                log.error("Cannot serve %s: %s", request.match_info["name"], error)
            return _refusal(500, "the registry cannot be read; the server's log says why")

    def _authorised(self, request: web.Request) -> bool:
        if not self._read_token:
            return True
        scheme, _, token = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        given = token.strip().encode(errors="replace")
        return scheme.lower() == "bearer" and hmac.compare_digest(given, self._read_token.encode())

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        name, asked = request.match_info["name"], request.match_info["version"]
        file = request.match_info.get("file")
        if file is not None and file not in SERVED:
            return _refusal(404, f"a version's files are {', '.join(SERVED)}")
        poll, index = read_poll(name, request.headers), None
        try:
            # Read for each request, so that another process's publish is followed at once.
            index = self._registry.index(name)
        finally:
            if poll:
                self._polls.note(poll, bool(index and index.entry(poll.model_version or 0)))
        if index is None:
            return _refusal(404, f"there is no model {name}")
        unsure = index.numbering == "unsure" and asked == "latest" and file in BUNDLES.values()
        if unsure and poll and self._is_ahead(poll, index, request):
            await asyncio.to_thread(self._registry.overtake, name)
            index = self._registry.known(name)
        number = index.live.version if asked == "latest" else int(asked)
        if index.entry(number) is None:
            return _refusal(404, f"{name} has no version {number}")

        audience = "private" if self._read_token else "public"
        lifetime = "no-cache" if asked == "latest" else "max-age=31536000, immutable"
        headers = {
            "Cache-Control": f"{audience}, {lifetime}",
            # Relative, so that it holds behind a proxy that adds a prefix.
            "Content-Location": f"../{number}/{file}" if file else str(number),
        }
        return await answer(request, await self._download(name, number, file), headers)

    def _is_ahead(self, poll: Poll, index: Index, request: web.Request) -> bool:
        """The device has a higher number, or another bundle under the live one."""
        if poll.model_version != index.live.version:
            return (poll.model_version or 0) > index.live.version
        live = self._registry.version(poll.model, index.live.version)
        tags = tuple(tag_of(live.files[BUNDLES[format_]]) for format_ in live.bundles)
        held = [etag.value for etag in request.if_none_match or ()]
        return bool(tags and held and not held[0].startswith(tags))

    async def _download(self, name: str, number: int, file: str | None) -> Download:
        """A fleet that polls at once shares one read and one compression."""
        key = (name, number, file)
        if key not in self._downloads:
            loading = asyncio.to_thread(self._load, name, number, file)
            self._downloads[key] = asyncio.create_task(loading)
            if len(self._downloads) > _DOWNLOADS_IN_MEMORY:
                self._downloads.popitem(last=False)
        self._downloads.move_to_end(key)
        try:
            return await asyncio.shield(self._downloads[key])
        except Exception:
            self._downloads.pop(key, None)
            raise

    def _load(self, name: str, number: int, file: str | None) -> Download:
        version = self._registry.version(name, number)
        if file is None:
            return Download.of(to_json(manifest(version)), "application/json")
        if (stored := version.file_for(file)) is None:
            raise NoVersionError(f"version {number} of {name} has no {file}: {version.no_bundle}")
        return Download.of(self._registry.read(version, stored), "application/octet-stream")


def _refusal(status: int, text: str) -> web.Response:
    return web.Response(status=status, text=text + "\n", headers={"Cache-Control": "no-store"})
