"""The minibatch benchmark across a fleet, compared by device type."""

from edgefed_server.comparison.benchmark import compare_fleet

__all__ = ["compare_fleet"]
