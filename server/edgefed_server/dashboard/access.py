"""Who may look at the dashboard and the metrics."""

import base64
import hmac

from aiohttp import web

from edgefed_server.config import is_loopback
from edgefed_server.state import ADMIN_SECRET, ServerState


def check_access(request: web.Request, state: ServerState) -> None:
    """Ask for the admin secret, unless the port is bound to loopback and addressed as such.

    The address matters because any web page can point a name of its own at 127.0.0.1.
    """
    if is_loopback(state.config.admin_host) and is_loopback(_addressed_host(request)):
        return
    if not hmac.compare_digest(_presented_secret(request), state.admin_secret().encode()):
        raise web.HTTPUnauthorized(
            headers={"WWW-Authenticate": 'Basic realm="edgefed"'},
            text=f"Give the admin secret as the password, with any user name. It is in the file "
            f"{ADMIN_SECRET} in the server's state folder.\n",
        )


def _addressed_host(request: web.Request) -> str:
    try:
        return request.url.host or ""
    except ValueError:
        return ""


def _presented_secret(request: web.Request) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return value.strip().encode(errors="replace")
    try:
        return base64.b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
