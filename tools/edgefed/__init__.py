"""Federated learning for fleets of small devices."""

__all__: list[str] = []
