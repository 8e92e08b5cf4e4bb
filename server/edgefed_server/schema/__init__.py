"""From the devices' surveys to the one schema that the fleet trains with."""

from edgefed_server.schema.agreement import agree_schema, misfit
from edgefed_server.schema.own_model import agree_with_model

__all__ = ["agree_schema", "agree_with_model", "misfit"]
