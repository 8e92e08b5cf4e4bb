"""From the devices' surveys to the one schema that the fleet trains with."""

from edgefed_server.schema.abilities import needs_for, needs_of, too_old
from edgefed_server.schema.agreement import Circumstances, agree_schema, misfit
from edgefed_server.schema.categories import unshared_categories
from edgefed_server.schema.markers import unshared_markers
from edgefed_server.schema.own_model import agree_with_model

__all__ = [
    "Circumstances",
    "agree_schema",
    "agree_with_model",
    "misfit",
    "needs_for",
    "needs_of",
    "too_old",
    "unshared_categories",
    "unshared_markers",
]
