"""The agent's end of the fleet link."""

from edgefed_agent.link.calls import Membership, RefusedError, check, join
from edgefed_agent.link.connection import serve
from edgefed_common.link.frames import Description

__all__ = ["Description", "Membership", "RefusedError", "check", "join", "serve"]
