"""Choosing an engine for a plan, and keeping it for as long as the plan is in use."""

import threading

from edgefed_common.engine import Engine
from edgefed_common.litert import LiteRtEngine
from edgefed_common.messages import EngineName
from edgefed_common.plan import Plan


class Engines(threading.local):
    """Each thread has an engine of its own, which the simulated devices on it share."""

    def __init__(self, name: EngineName = "litert", threads: int = 1) -> None:
        self.name = name
        self.threads = threads
        self._last: tuple[bytes, Engine, Plan] | None = None

    def load(self, plan: bytes, keras: bytes = b"") -> tuple[Engine, Plan]:
        if self._last is None or self._last[0] != plan:
            self._last = None  # Free the old engine first: a small device has no room for two.
            parsed = Plan.from_bytes(plan)
            self._last = plan, self._start(parsed, keras), parsed
        return self._last[1:]

    def make_room(self) -> None:
        """For an exported file. Keras would give nothing back, and is slow to start again."""
        if self.name == "litert":
            self._last = None

    def _start(self, plan: Plan, keras: bytes) -> Engine:
        if self.name == "litert":
            return LiteRtEngine(plan, self.threads)
        from edgefed_agent.keras_engine import KerasEngine

        return KerasEngine(plan, keras, self.threads)
