"""Watching a live model on the rows that devices have gathered since it was trained."""

from edgefed_server.monitoring.fleet import check_privacy, evaluate_fleet

__all__ = ["check_privacy", "evaluate_fleet"]
