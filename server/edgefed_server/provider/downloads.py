"""Answering a GET or HEAD for bytes that are in memory, after RFC 9110.

aiohttp's FileResponse does not serve: its ETag comes from a file's date, which a restore changes,
and it compares If-Range only with dates, so a resumed download could join two versions.
"""

import gzip
import re
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import hdrs, web

from edgefed_server.registry.versions import FileInfo

_PIECE_BYTES = 16 * 2**10


@dataclass(frozen=True)
class Download:
    content: bytes
    gzipped: bytes
    tag: str
    content_type: str

    @classmethod
    def of(cls, content: bytes, content_type: str) -> "Download":
        gzipped = gzip.compress(content, mtime=0)
        return cls(content, gzipped, tag_of(FileInfo.of(content)), content_type)


def tag_of(file: FileInfo) -> str:
    return file.sha256[:32]


async def answer(
    request: web.Request, download: Download, headers: dict[str, str]
) -> web.StreamResponse:
    # Ranges are of the plain bytes: those are what a client that was cut off has on its disk.
    gzipped = hdrs.RANGE not in request.headers and _accepts_gzip(request)
    tag = f"{download.tag}-gzip" if gzipped else download.tag
    headers = {**headers, "ETag": f'"{tag}"', "Vary": "Accept-Encoding", "Accept-Ranges": "bytes"}

    if hdrs.IF_MATCH in request.headers:
        wanted = {etag.value for etag in request.if_match or () if not etag.is_weak}
        if not wanted & {"*", download.tag, tag}:
            return web.Response(status=412, headers={"Cache-Control": "no-store"})
    held = {etag.value for etag in request.if_none_match or ()}
    if held & {"*", download.tag, f"{download.tag}-gzip"}:
        if download.tag in held:
            headers["ETag"] = f'"{download.tag}"'
        return web.Response(status=304, headers=headers)

    headers["Content-Type"] = download.content_type
    if gzipped:
        return await _send(request, 200, download.gzipped, {**headers, "Content-Encoding": "gzip"})
    size = len(download.content)
    part = _part(request, headers["ETag"])
    if part is None:
        return await _send(request, 200, download.content, headers)
    start, stop, _ = part.indices(size)
    if start >= stop:
        refusal = {"Content-Range": f"bytes */{size}", "Cache-Control": "no-store"}
        return web.Response(status=416, headers=refusal)
    headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
    return await _send(request, 206, memoryview(download.content)[start:stop], headers)


async def _send(
    request: web.Request, status: int, body: bytes | memoryview, headers: dict[str, str]
) -> web.StreamResponse:
    """A piece at a time, or each client that does not read would hold a copy of the file."""
    if len(body) <= _PIECE_BYTES:
        return web.Response(status=status, body=bytes(body), headers=headers)
    response = web.StreamResponse(status=status, headers=headers)
    response.content_length = len(body)
    with suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, 0 if request.method == hdrs.METH_HEAD else len(body), _PIECE_BYTES):
            await response.write(body[start : start + _PIECE_BYTES])
            await request.writer.drain()
    return response


def _part(request: web.Request, etag: str) -> slice | None:
    """The range to send, or None for all: the file has changed, or several ranges were asked."""
    if hdrs.RANGE not in request.headers or request.headers.get(hdrs.IF_RANGE, etag) != etag:
        return None
    try:
        return request.http_range
    except ValueError:
        return None


def _accepts_gzip(request: web.Request) -> bool:
    codings = request.headers.get(hdrs.ACCEPT_ENCODING, "").lower().replace(" ", "").split(",")
    return any(re.fullmatch(r"gzip(;q=(1(\.0*)?|0\.\d*[1-9]\d*))?", coding) for coding in codings)
