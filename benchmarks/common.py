"""Shared by the benchmarks: a simulated scene, timed runs of the command line, and the result table."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile
from typing import Any

import cv2
import numpy as np

from robust_perception.array_types import ImageArray
from robust_perception.geometry.camera import Camera
from robust_perception.io.calibration import save_camera
from robust_perception.model_cache import load_or_train_model
from robust_perception.prediction.model import Model
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import demo_part

DISTANCE_RANGE_M = (0.45, 0.72)
REPEAT_COUNT = 5

# A process inherits its parent's peak memory, so a small intermediate process starts the command and measures it.
TIMING_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class CommandResult:
    duration_s: float
    peak_memory_mb: float
    output_lines: list[str]
    line_times_s: list[float]  # From the start to each output line.

    @property
    def frames(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.output_lines]

    @property
    def median_frame_ms(self) -> float:
        return 1000 * median(frame["seconds"] for frame in self.frames)

    @property
    def median_line_interval_ms(self) -> float:
        """The time per frame, with input and output."""
        return 1000 * float(np.median(np.diff(self.line_times_s)))

    @property
    def green_count(self) -> int:
        """The number of green detections in the first frame."""
        return sum(detection["light"] == "green" for detection in self.frames[0]["detections"])


def run_process(command: Sequence[object], **environment: str) -> CommandResult:
    """Run `command`, and exit with its error output if it fails."""
    start = time.perf_counter()
    with (
        TemporaryFile("w+") as error_output,
        subprocess.Popen(
            [sys.executable, "-c", TIMING_SCRIPT, *map(str, command)],
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=error_output,
            text=True,
        ) as process,
    ):
        timed_lines = [(line, time.perf_counter() - start) for line in process.stdout or ()]
        if process.wait():
            error_output.seek(0)
            sys.exit(error_output.read())
    duration_s, peak_memory_kb = map(float, timed_lines.pop()[0].split())
    lines = [line for line, _ in timed_lines]
    return CommandResult(duration_s, peak_memory_kb / 1024, lines, [time_s for _, time_s in timed_lines])


def run_command(*arguments: object) -> CommandResult:
    """Run the command line in a new process."""
    return run_process([sys.executable, "-m", "robust_perception.cli", *arguments])


def run_training(mesh_path: Path, calibration_path: Path, model_path: Path) -> CommandResult:
    options = ("--units", "mm", "--camera", calibration_path, "--distance", *DISTANCE_RANGE_M, "--out", model_path)
    return run_command("train", mesh_path, *options)


def load_benchmark_model() -> Model:
    """Return the demo part's model for `make_camera()`, from the user's model cache."""
    return load_or_train_model(demo_part(), make_camera(), TrainingSettings(*DISTANCE_RANGE_M))


def make_camera(width: int = 1024) -> Camera:
    """Return a 4:3 camera whose field of view does not depend on `width`."""
    return Camera.pinhole(width, width * 3 // 4, 1400 * width / 1024)


def make_pile(camera: Camera, instance_count: int = 16) -> SimulatedBin:
    return SimulatedBin([demo_part()], camera, DISTANCE_RANGE_M, instance_count, seed=1, finish="matte")


def save_view(image: ImageArray, camera: Camera, stem: Path) -> tuple[Path, Path]:
    """Write an image and its calibration, and return their paths."""
    image_path = stem.with_suffix(".png")
    calibration_path = stem.with_suffix(".yaml")
    cv2.imwrite(str(image_path), image)
    save_camera(camera, calibration_path)
    return image_path, calibration_path


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as it is measured."""
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
