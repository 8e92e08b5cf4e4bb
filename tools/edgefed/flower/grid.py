"""One of Flower's grids, with our own wait for the replies."""

import math
import threading
import time
from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid

from edgefed_common.errors import EdgefedError
from edgefed_common.flower import DirectGrid, FollowUp, no_follow_up

_FIRST_PAUSE_S = 0.01


class PolledGrid(DirectGrid):
    """Flower's own wait looks only every 3 s on a SuperLink, and outlives a crashed simulation."""

    nodes_remember = False

    def __init__(
        self, queues: Grid, longest_pause_s: float, ended: threading.Event | None = None
    ) -> None:
        self._queues = queues
        self._longest_pause_s = longest_pause_s
        self._ended = ended or threading.Event()

    def get_node_ids(self) -> Iterable[int]:
        return self._queues.get_node_ids()

    def send_and_receive(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        follow_up: FollowUp = no_follow_up,
    ) -> Iterable[Message]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        awaited = set(self._queues.push_messages(messages))
        replies: list[Message] = []
        pause_s = _FIRST_PAUSE_S
        while awaited and (left_s := deadline - time.monotonic()) > 0:
            self.pause(min(pause_s, left_s))
            pause_s = min(2 * pause_s, self._longest_pause_s)
            for reply in self._queues.pull_messages(awaited):
                awaited.discard(reply.metadata.reply_to_message_id)
                if again := follow_up(reply):
                    awaited.update(self._queues.push_messages([again]))
                else:
                    replies.append(reply)
        return replies

    def pause(self, seconds: float) -> None:
        if self._ended.wait(seconds):
            raise EdgefedError("Flower's engine has ended")
