"""The admin port's read-only routes: the dashboard, past reports, metrics and health."""

from edgefed_server.dashboard.routes import add_dashboard

__all__ = ["add_dashboard"]
