"""The worker processes of the learning command."""

import logging
import multiprocessing
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

import cv2

from robust_perception.detection.classifiers import load_hypothesis_network
from robust_perception.diagnosis.covariance_factors import load_covariance_factors
from robust_perception.estimation.edge_strips import load_strip_network
from robust_perception.segmentation.edge_field import load_edge_network
from robust_perception.verification.covariance_inflation import load_inflation_network
from robust_perception.verification.identity_probability import load_identity_network
from robust_perception.verification.pose_candidates import load_comparison_network

Item = TypeVar("Item")
Output = TypeVar("Output")

logger = logging.getLogger(__name__)


def start_workers(process_count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(process_count, multiprocessing.get_context("spawn"))


def submit_jobs(executor: Executor, function: Callable[[Item], Output], items: Iterable[Item]) -> list[Future[Output]]:
    """Each job runs with the weights that the package has when it starts."""
    return [executor.submit(partial(_run_job, function), item) for item in items]


def gather_results(futures: Sequence[Future[Output]], timeout_s: float | None = None) -> list[Output]:
    """Cancel the jobs that have not started after `timeout_s`. A job that fails is logged, and the others are kept."""
    wait(futures, timeout_s)
    started = [future for future in reversed(futures) if not future.cancel()][::-1]
    for future in started:
        if error := future.exception():
            logger.error("A job failed, and is left out.", exc_info=error)
    results = [future.result() for future in started if not future.exception()]
    logger.info("Completed %d of %d jobs.", len(results), len(futures))
    return results


def _run_job(function: Callable[[Any], Output], item: Any) -> Output:
    cv2.setNumThreads(1)  # The pool already occupies every core.
    for load in (
        load_edge_network,
        load_strip_network,
        load_hypothesis_network,
        load_comparison_network,
        load_identity_network,
        load_inflation_network,
        load_covariance_factors,
    ):
        load.cache_clear()
    return function(item)
