"""From the devices' surveys to the one schema that the fleet trains with."""

from edgefed_server.schema.agreement import agree_schema, misfit

__all__ = ["agree_schema", "misfit"]
