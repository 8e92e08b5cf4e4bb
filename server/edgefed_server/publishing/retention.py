"""Which versions the registry keeps."""

from collections.abc import Sequence

from edgefed_server.publishing.versions import Entry

KEPT = 10


def kept(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """The newest ten, which include the live or pinned one, and the newest ten results.

    Without the second part, one long training session that publishes on the way would push out
    every model that there is to roll back to.
    """
    results = [entry for entry in entries if not entry.interim]
    keep = {*entries[-KEPT:], *results[-KEPT:]}
    return tuple(entry for entry in entries if entry in keep)
