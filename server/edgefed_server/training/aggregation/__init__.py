"""From a round's devices to its new weights. Each aggregator is the module of its name."""

from importlib import import_module

from edgefed_common.settings import Settings
from edgefed_server.training.aggregation.base import Aggregator

__all__ = ["Aggregator", "aggregator_for"]


def aggregator_for(settings: Settings) -> type[Aggregator]:
    found: type[Aggregator] = import_module(f"{__name__}.{settings.aggregator}").AGGREGATOR
    return found
