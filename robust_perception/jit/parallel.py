"""A parallel map on a shared thread pool. Kernels release the GIL, so threads run them concurrently."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Input = TypeVar("Input")
Output = TypeVar("Output")

_CORE_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _get_thread_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="robust_perception")


os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def parallel_map(function: Callable[[Input], Output], items: Iterable[Input], thread_count: int = 0) -> list[Output]:
    """Return `function(item)` for each of `items`, in order.

    Uses `thread_count` threads (0: one per core), including the calling thread.
    """
    inputs = list(items)
    thread_count = thread_count or _CORE_COUNT
    outputs: list[Any] = [None] * len(inputs)
    pending_indices = iter(range(len(inputs)))

    def process_pending() -> None:
        for index in pending_indices:
            outputs[index] = function(inputs[index])

    worker_count = min(thread_count, len(inputs)) - 1
    futures = [_get_thread_pool(thread_count - 1).submit(process_pending) for _ in range(worker_count)]
    try:
        process_pending()
    finally:
        deque(pending_indices, maxlen=0)  # after an exception, exhaust the iterator so that the workers stop
        for future in futures:
            if not future.cancel():
                future.result()
    return outputs
