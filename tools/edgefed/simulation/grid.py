"""A Flower grid whose nodes are calls to the ClientApp, on this process's threads."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from edgefed_common.flower import DirectGrid, FollowUp, no_follow_up


class InProcessGrid(DirectGrid):
    """LiteRT lets go of the interpreter's lock while it works, so the threads use every core."""

    def __init__(self, app: ClientApp, node_ids: Iterable[int], workers: int | None = None) -> None:
        self._app = app
        self._contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in node_ids}
        self._threads = ThreadPoolExecutor(workers or min(os.cpu_count() or 1, 8), "client")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._contexts)

    def send_and_receive(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        follow_up: FollowUp = no_follow_up,
    ) -> Iterable[Message]:
        def converse(message: Message, context: Context) -> Message:
            reply: Message = self._app(message, context)
            return converse(again, context) if (again := follow_up(reply)) else reply

        futures = [
            self._threads.submit(converse, message, context)
            for message in messages
            if (context := self._contexts.get(message.metadata.dst_node_id))
        ]
        done, late = wait(futures, timeout)
        for future in late:
            future.cancel()
        return [future.result() for future in futures if future in done]
