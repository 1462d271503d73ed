"""Parallel replay of bags, on local processes or on a Dask cluster."""

import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from robust_perception.errors import InputError
from robust_perception.replay.run import ReplayJob, ReplayResult, replay_bag


def replay_on_processes(jobs: Sequence[ReplayJob], process_count: int) -> Iterator[ReplayResult]:
    """Yield the results in the order of `jobs`. A `process_count` of 0 means one process per core."""
    core_count = os.cpu_count() or 1
    process_count = min(process_count or core_count, len(jobs))
    thread_count = max(core_count // process_count, 1)
    other_processes = set(multiprocessing.active_children())
    with ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn")) as pool:
        try:
            yield from pool.map(replay_bag, [_with_default_thread_count(job, thread_count) for job in jobs])
        except BaseException:
            for worker in set(multiprocessing.active_children()) - other_processes:
                worker.terminate()  # The worker closes its output bag, and the pool's exit waits for that.
            raise


def replay_on_cluster(jobs: Sequence[ReplayJob], scheduler_address: str) -> Iterator[ReplayResult]:
    """Yield the results in the order of `jobs`. Workers need this package, and the same bag and model paths."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Run: pip install 'dask[distributed]'") from None
    try:
        client = Client(scheduler_address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot connect to a Dask scheduler at {scheduler_address} ({error}). Check the address."
        ) from None
    with client:
        futures = [client.submit(replay_bag, _with_default_thread_count(job, 1), pure=False) for job in jobs]
        for future in futures:
            yield future.result()


def _with_default_thread_count(job: ReplayJob, thread_count: int) -> ReplayJob:
    return replace(job, parameters={"threads": thread_count, **job.parameters})
