"""A worker thread with a queue of length one, which keeps slow work off the executor."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class LatestItemWorker(Generic[Item]):
    """Calls `process_item` on the most recently submitted item, and drops older pending ones."""

    def __init__(self, process_item: Callable[[Item], None]) -> None:
        self._process_item = process_item
        self._pending_item: Item | None = None
        self._is_stopped = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_loop, name="search", daemon=True)
        self._thread.start()

    def submit(self, item: Item) -> bool:
        """Queue `item`. Returns True if it replaced a pending item."""
        with self._condition:
            replaced_pending_item = self._pending_item is not None
            self._pending_item = item
            self._condition.notify()
        return replaced_pending_item

    def stop(self) -> None:
        """Drop the pending item, and block until the item in progress is finished."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify()
        self._thread.join()

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_stopped or self._pending_item is not None)
                item = self._pending_item
                self._pending_item = None
            if self._is_stopped or item is None:
                return
            self._process_item(item)
