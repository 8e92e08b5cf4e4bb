"""Keeping the agent's own process small."""

import importlib
import importlib.util
import sys

from edgefed_common.heap import share_one_heap


def load_sparingly() -> None:
    """Call this before LiteRT is imported, and before any thread starts."""
    share_one_heap()
    _import_litert()


def _import_litert() -> None:
    """The package's `__init__` only loads a library for accelerators, which plans do not use."""
    spec = importlib.util.find_spec("ai_edge_litert")
    if spec is None or spec.name in sys.modules:
        return
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        importlib.import_module("ai_edge_litert.interpreter")
    except (ImportError, OSError):  # Then it is imported in the usual way, or passed over.
        del sys.modules[spec.name]
