"""Compiles kernels in a second process. numba compiles on one thread, and processes share the kernel cache."""

import logging
import multiprocessing
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from robust_perception.grasping.gripper import load_gripper
from robust_perception.grasping.planner import GraspPlanner
from robust_perception.prediction.model_file import load_model
from robust_perception.recognizer import Recognizer
from robust_perception.segmentation.segmenter import detect_edges

# The demo part, trained for the demo camera with max_tilt_deg 10. With a stored model, this process does not wait for
# the kernels of training. Only the types of its arrays matter.
WARM_UP_MODEL_PATH = Path(__file__).parent / "data" / "warm_up.model"
WARM_UP_GRIPPER_PATH = WARM_UP_MODEL_PATH.with_name("gripper.yaml")


@contextmanager
def compile_in_background() -> Iterator[None]:
    """Compile the kernels of recognition and grasping while the block trains. The process ends with the block."""
    process = multiprocessing.get_context("spawn").Process(target=_compile_kernels)
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _compile_kernels() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it.
    logging.disable()  # The parent logs the same messages.
    model = load_model(WARM_UP_MODEL_PATH)
    detect_edges(np.zeros((32, 32, 1), np.uint8))  # Meanwhile the parent compiles the renderer, which warm_up needs.
    recognizer = Recognizer([model])
    recognizer.warm_up()
    recognizer.warm_up(use_depth=True)
    GraspPlanner(load_gripper(WARM_UP_GRIPPER_PATH), [model.part])
