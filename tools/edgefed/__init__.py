"""Federated learning for fleets of small devices.

The public API is what `__all__` names. Every submodule, and every other package, is internal.
"""

from edgefed.api import Run, live_model, load_run, simulate
from edgefed_common.errors import EdgefedError, InputError

__all__ = ["EdgefedError", "InputError", "Run", "live_model", "load_run", "simulate"]
