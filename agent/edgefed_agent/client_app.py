"""A device as a Flower ClientApp, for the in-process grid and Flower's own engines."""

from collections.abc import Callable
from functools import partial

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp

from edgefed_agent.device import Device
from edgefed_agent.replies import Refusal, responder
from edgefed_common import messages
from edgefed_common.flower import body_of, content_of

DeviceOf = Callable[[Context], Device]


def client_app(device_of: DeviceOf) -> ClientApp:
    """An app that never raises: whatever goes wrong goes back to the server as an error reply."""
    app = ClientApp()
    for request_type in messages.REQUESTS:
        category, _, action = request_type.message_type.partition(".")
        register = getattr(app, category)(action or "default")
        register(partial(_reply, device_of, request_type.message_type))
    return app


def _reply(device_of: DeviceOf, message_type: str, message: Message, context: Context) -> Message:
    respond = responder(lambda request: device_of(context).answer(request))
    reply = respond(message_type, body_of(message))
    if isinstance(reply, Refusal):
        return Message(Error(reply.code, reply.reason), reply_to=message)
    return Message(content_of(reply), reply_to=message)
