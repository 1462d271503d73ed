"""Measure how the command line's time and memory grow with threads, pixels, parts, models, triangles and clutter."""

import argparse
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh
from camera_messages import build_cloud_messages, write_bag
from common import (
    REPEAT_COUNT,
    CommandResult,
    load_benchmark_model,
    make_camera,
    make_pile,
    print_table,
    run_command,
    run_training,
    save_view,
)

from robust_perception.array_types import ImageArray
from robust_perception.prediction.model_file import save_model
from robust_perception.simulation.parts import DEMO_MESH

CLOUD_WIDTH = 2592  # 5 megapixels.
Row = tuple[str, str, str, object]  # Workload, time, peak memory, green count.


class Benchmark:
    """A working directory with the demo part trained for a 1024×768 camera."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.baseline_image = make_pile(make_camera()).photograph()
        _, self.calibration_path = save_view(self.baseline_image, make_camera(), directory / "baseline")
        self.model = load_benchmark_model()
        self.model_path = directory / "part.model"
        save_model(self.model, self.model_path)

    def measure_search(self, workload: str, image: ImageArray, *model_paths: Path, thread_count: int = 0) -> Row:
        image_path, calibration_path = save_view(image, make_camera(image.shape[1]), self.directory / "view")
        options = [argument for path in model_paths or [self.model_path] for argument in ("--model", path)]
        options += ["--camera", calibration_path, "--threads", thread_count]
        return format_row(workload, run_command("recognize", *[image_path] * REPEAT_COUNT, *options))


def format_row(workload: str, result: CommandResult) -> Row:
    return workload, f"{result.median_frame_ms:.0f} ms", f"{result.peak_memory_mb:.0f}", result.green_count


def vary_thread_count(benchmark: Benchmark) -> Iterator[Row]:
    for exponent in range((os.cpu_count() or 1).bit_length()):
        workload = f"the same pile, threads: {2**exponent}"
        yield benchmark.measure_search(workload, benchmark.baseline_image, thread_count=2**exponent)


def vary_resolution(benchmark: Benchmark, width: int) -> Iterator[Row]:
    image = make_pile(make_camera(width)).photograph()
    pixel_ratio = image.size / benchmark.baseline_image.size
    yield benchmark.measure_search(f"the same pile, {image.size / 1e6:.1f} MP ({pixel_ratio:.1f} ×)", image)


def measure_point_cloud(benchmark: Benchmark) -> Iterator[Row]:
    camera = make_camera(CLOUD_WIDTH)
    pile = make_pile(camera)
    image = pile.photograph()
    depth = pile.measure_depth()
    image_path, calibration_path = save_view(image, camera, benchmark.directory / "view")
    depth_path = benchmark.directory / "depth.npy"
    np.save(depth_path, depth)
    options = ["--model", benchmark.model_path, "--camera", calibration_path, "--depth", *[depth_path] * 3]
    yield format_row("the same pile, 5.0 MP image and depth", run_command("recognize", *[image_path] * 3, *options))
    bag_path = benchmark.directory / "cloud_bag"
    write_bag(bag_path, partial(build_cloud_messages, camera, image, depth), frame_count=3)
    result = run_command("replay", bag_path, "--model", benchmark.model_path, "--depth-topic", "/camera/points")
    yield format_row("the same pile, replay of a 5.0 MP image and point cloud", result)


def vary_clutter(benchmark: Benchmark) -> Iterator[Row]:
    rows, columns = np.indices(benchmark.baseline_image.shape)
    noise = np.random.default_rng(0).integers(256, size=rows.shape, dtype=np.uint8)
    yield benchmark.measure_search("pure noise", noise)
    for square_px in (2, 4, 8, 16):
        checkerboard = np.where((rows // square_px + columns // square_px) % 2, 200, 50).astype(np.uint8)
        yield benchmark.measure_search(f"checkerboard of {square_px} px", checkerboard)


def vary_part_count(benchmark: Benchmark) -> Iterator[Row]:
    yield benchmark.measure_search("a pile of 160", make_pile(make_camera(), 160).photograph())


def vary_model_count(benchmark: Benchmark) -> Iterator[Row]:
    """Ten copies of one model are the worst case: every instance yields hypotheses for each, and none is green."""
    model_paths = [benchmark.directory / f"copy_{index}.model" for index in range(10)]
    for path in model_paths:
        save_model(replace(benchmark.model, part=replace(benchmark.model.part, name=path.stem)), path)
    yield benchmark.measure_search("10 models of the same shape", benchmark.baseline_image, *model_paths)


def vary_triangle_count(benchmark: Benchmark, triangle_count: int) -> Iterator[Row]:
    """Subdivide the demo part without changing its shape."""
    mesh = trimesh.load_mesh(DEMO_MESH)
    mesh_path = benchmark.directory / "subdivided.ply"
    rng = np.random.default_rng(0)
    while 4 * len(mesh.faces) <= triangle_count:
        mesh = mesh.subdivide()
    split_indices = rng.permutation(len(mesh.faces))[: (triangle_count - len(mesh.faces)) // 2]
    split_faces = mesh.faces[split_indices]
    centroid_indices = len(mesh.vertices) + np.arange(len(split_indices))
    fans = [np.column_stack([split_faces[:, i - 1], split_faces[:, i], centroid_indices]) for i in range(3)]
    faces = np.vstack([np.delete(mesh.faces, split_indices, axis=0), *fans])
    trimesh.Trimesh(np.vstack([mesh.vertices, mesh.triangles_center[split_indices]]), faces).export(mesh_path)
    model_path = mesh_path.with_suffix(".model")
    result = run_training(mesh_path, benchmark.calibration_path, model_path)
    yield f"train, {len(faces):,} triangles", f"{result.duration_s:.1f} s", f"{result.peak_memory_mb:.0f}", ""
    yield benchmark.measure_search(f"search, {len(faces):,} triangles", benchmark.baseline_image, model_path)


SERIES: dict[str, Callable[[Benchmark], Iterator[Row]]] = {
    "threads": vary_thread_count,
    "pixels": partial(vary_resolution, width=3240),
    "parts": vary_part_count,
    "models": vary_model_count,
    "cloud": measure_point_cloud,
    "triangles": partial(vary_triangle_count, triangle_count=50_000),
    "clutter": vary_clutter,
    "20-megapixels": partial(vary_resolution, width=5184),
    "500000-triangles": partial(vary_triangle_count, triangle_count=500_000),
}
DEFAULT_SERIES = ["threads", "pixels", "parts", "models", "cloud", "triangles"]


def measure_series(directory: Path, series_names: list[str]) -> Iterator[Row]:
    benchmark = Benchmark(directory)
    yield benchmark.measure_search("a pile of 16, 0.8 MP, one model", benchmark.baseline_image)
    for name in series_names:
        yield from SERIES[name](benchmark)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(SERIES), default=DEFAULT_SERIES, help="default: %(default)s")
    with TemporaryDirectory() as temporary_directory:
        table_rows = measure_series(Path(temporary_directory), parser.parse_args().only)
        print_table(["workload", "time", "peak MB", "greens"], table_rows)
