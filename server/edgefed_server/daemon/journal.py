"""One run's events, kept for those who follow it or ask later."""

import threading

from msgspec.structs import replace

from edgefed_common.settings import Settings
from edgefed_server.events import Event, RoundDone, Waiting

_WHOLE_EVENTS = 50
"""Older rounds lose their clients, or a long run on a large fleet would fill the memory."""


class Journal:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._events: list[Event] = []

    def add(self, event: Event) -> None:
        with self._lock:
            self._events.append(event)
            if len(self._events) > _WHOLE_EVENTS:
                old = self._events[-_WHOLE_EVENTS - 1]
                if isinstance(old, RoundDone):
                    self._events[-_WHOLE_EVENTS - 1] = replace(old, clients=[])

    def since(self, cursor: int) -> tuple[list[Event], int]:
        """The events from a position on, less the waits that are over, and the next position."""
        with self._lock:
            events, end = self._events[cursor:], len(self._events)
        return [e for e in events if not isinstance(e, Waiting) or e is events[-1]], end

    def outline(self) -> list[Event]:
        """Every event, with the clients of the newest round alone: a status is asked for often."""
        events, _ = self.since(0)
        newest = next((event for event in reversed(events) if isinstance(event, RoundDone)), None)
        return [
            replace(event, clients=[])
            if isinstance(event, RoundDone) and event is not newest
            else event
            for event in events
        ]
