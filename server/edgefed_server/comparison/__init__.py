"""The minibatch benchmark across a fleet, compared by device type."""

from edgefed_server.comparison.running import compare_fleet

__all__ = ["compare_fleet"]
