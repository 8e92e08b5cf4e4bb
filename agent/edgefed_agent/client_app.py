"""The Flower ClientApp, which every grid runs."""

import logging
from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from edgefed_agent.attachments import MissingAttachmentsError
from edgefed_agent.device import Device
from edgefed_common import messages
from edgefed_common.engine import CancelledError
from edgefed_common.errors import EdgefedError
from edgefed_common.flower import body_of, content_of

log = logging.getLogger(__name__)

DeviceOf = Callable[[Context], Device]


def client_app(device_of: DeviceOf) -> ClientApp:
    """An app that never raises: whatever goes wrong goes back to the server as an error reply."""
    app = ClientApp()
    for request_type in messages.REQUESTS:
        category, _, action = request_type.message_type.partition(".")
        register = getattr(app, category)(action or "default")
        register(partial(_reply, device_of, request_type))
    return app


def _reply(
    device_of: DeviceOf, request_type: type[messages.Request], message: Message, context: Context
) -> Message:
    try:
        request = msgspec.msgpack.decode(body_of(message), type=request_type)
        if request.version != messages.VERSION:
            raise EdgefedError(
                f"it speaks version {messages.VERSION} and the server {request.version}; "
                "install the same edgefed on both"
            )
        # The server names a diverged model. NumPy's warnings would only bury that message.
        with np.errstate(all="ignore"):
            reply = device_of(context).answer(request)
        return Message(content_of(msgspec.msgpack.encode(reply)), reply_to=message)
    except MissingAttachmentsError as missing:
        error = Error(messages.MISSING_ATTACHMENTS, str(missing))
    except CancelledError:
        error = Error(messages.DECLINED, "cancelled")
    except (EdgefedError, OSError, msgspec.DecodeError) as cause:
        error = Error(messages.DECLINED, str(cause))
    except Exception as cause:
        log.exception("could not answer %s", request_type.message_type)
        error = Error(messages.DECLINED, f"{type(cause).__name__}: {cause}")
    return Message(error, reply_to=message)
