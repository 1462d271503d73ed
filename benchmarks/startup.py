"""Measure `make demo` on a fresh machine, training, and the time from the start of a process to its first pose."""

import argparse
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from common import (
    REPEAT_COUNT,
    load_benchmark_model,
    make_camera,
    make_pile,
    print_table,
    run_command,
    run_process,
    run_training,
    save_view,
)

from robust_perception.simulation.parts import DEMO_MESH

REPOSITORY = Path(__file__).resolve().parents[1]

Row = tuple[str, float, float]  # Workload, seconds, peak memory in megabytes.


def measure_first_demo(directory: Path) -> Iterator[Row]:
    """Run `make demo` in a clone of the last commit, with no cached packages, kernels or models."""
    clone = directory / "clone"
    subprocess.run(["git", "clone", "--quiet", REPOSITORY, clone], check=True)
    cache = str(directory / "cache")
    unset_names = (
        "PYTHONPATH",
        "PYTHONDONTWRITEBYTECODE",
        "NUMBA_CACHE_DIR",
        "LD_LIBRARY_PATH",
        "_ROS_WHEELS_BOOTSTRAP_COMPLETE",
    )
    command = ["env", *(f"--unset={name}" for name in unset_names), "make", "--directory", clone, "demo"]
    result = run_process(command, XDG_CACHE_HOME=cache, UV_CACHE_DIR=f"{cache}/uv")
    timed_lines = list(zip(result.output_lines, result.line_times_s, strict=True))
    for workload, text in (("installed", "import rclpy"), ("trained", "demo.model"), ("first green", "GREEN")):
        time_s = next(time_s for line, time_s in timed_lines if text in line)
        yield f"make demo: {workload}", time_s, result.peak_memory_mb
    yield "make demo: finished", result.duration_s, result.peak_memory_mb


def measure_warm_start(directory: Path) -> Iterator[Row]:
    load_benchmark_model()  # Fills the kernel cache.
    image_path, calibration_path = save_view(make_pile(make_camera()).photograph(), make_camera(), directory / "pile")
    model_path = directory / "part.model"
    result = run_training(DEMO_MESH, calibration_path, model_path)
    yield "train, kernels cached", result.duration_s, result.peak_memory_mb
    arguments = ("recognize", image_path, "--model", model_path, "--camera", calibration_path)
    results = sorted((run_command(*arguments) for _ in range(REPEAT_COUNT)), key=lambda result: result.duration_s)
    result = results[REPEAT_COUNT // 2]
    yield "start to first pose and exit, kernels cached, 1024×768", result.duration_s, result.peak_memory_mb


SERIES = {"demo": measure_first_demo, "warm": measure_warm_start}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SERIES), default=list(SERIES))
    with TemporaryDirectory() as temporary_directory:
        rows = (
            (workload, f"{duration_s:.1f}", f"{peak_memory_mb:.0f}")
            for name in parser.parse_args().only
            for workload, duration_s, peak_memory_mb in SERIES[name](Path(temporary_directory))
        )
        print_table(["workload", "s", "peak MB"], rows)
