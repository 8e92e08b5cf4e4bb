"""From a request's bytes to a reply's, on every grid.

This imports no Flower, so that an agent on the fleet link need not. Flower brings gRPC,
cryptography and its command line along: 27 MB, a third of an agent's memory.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import msgspec
import numpy as np

from edgefed_agent.attachments import MissingAttachmentsError
from edgefed_common import messages
from edgefed_common.engine import CancelledError
from edgefed_common.errors import EdgefedError

log = logging.getLogger(__name__)

_REQUEST_TYPES = {request.message_type: request for request in messages.REQUESTS}


class Refusal(NamedTuple):
    code: int
    reason: str


Responder = Callable[[str, bytes], bytes | Refusal]
"""Takes a message type and a body. It never raises: what goes wrong goes back to the server."""


def responder(answer: Callable[[messages.Request], messages.Reply]) -> Responder:
    def respond(message_type: str, body: bytes) -> bytes | Refusal:
        try:
            request = _decode(message_type, body)
            # The server names a diverged model. NumPy's warnings would only bury that message.
            with np.errstate(all="ignore"):
                return msgspec.msgpack.encode(answer(request))
        except MissingAttachmentsError as missing:
            return Refusal(messages.MISSING_ATTACHMENTS, str(missing))
        except CancelledError:
            return Refusal(messages.DECLINED, "cancelled")
        except (EdgefedError, OSError, msgspec.DecodeError) as cause:
            return Refusal(messages.DECLINED, str(cause))
        except Exception as cause:
            log.exception("could not answer %s", message_type)
            return Refusal(messages.DECLINED, f"{type(cause).__name__}: {cause}")

    return respond


def _decode(message_type: str, body: bytes) -> messages.Request:
    fix = "install the same edgefed on both"
    if message_type not in _REQUEST_TYPES:
        raise EdgefedError(f"it cannot answer {message_type}, which the server asks; {fix}")
    request = msgspec.msgpack.decode(body, type=_REQUEST_TYPES[message_type])
    if request.version != messages.VERSION:
        raise EdgefedError(
            f"it speaks version {messages.VERSION} and the server {request.version}; {fix}"
        )
    return request
