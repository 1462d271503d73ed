"""`robust-perception recognize`: one JSON line for each image file."""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from robust_perception.array_types import ImageArray
from robust_perception.cli.camera_source import load_camera_source
from robust_perception.cli.main import EXIT_INVALID_INPUT
from robust_perception.cli.options import (
    add_camera_options,
    add_depth_scale_option,
    add_gripper_option,
    add_model_option,
    add_settings_options,
    load_gripper_option,
    parse_settings,
)
from robust_perception.cli.overlay_files import OverlayWriter
from robust_perception.errors import InputError
from robust_perception.explanation import PixelHypothesis, explain_pixel, validate_pixel
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.grasping.bin import load_bin
from robust_perception.io.depth import read_depth
from robust_perception.io.images import read_image
from robust_perception.prediction.model_file import load_model
from robust_perception.recognizer import Recognizer, make_failure_result
from robust_perception.results import Result
from robust_perception.sensors.depth_shading import render_depth_shading
from robust_perception.sensors.view import View
from robust_perception.visualization.overlay import draw_overlay


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="PNG, JPEG, TIFF, BMP, PNM or WebP files")
    parser.add_argument(
        "--depth",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="PNG, TIFF or NPY files on the camera's pixel grid: one for each IMAGE, or without any IMAGE",
    )
    add_depth_scale_option(parser)
    add_model_option(parser)
    add_gripper_option(parser)
    parser.add_argument("--bin", type=Path, metavar="FILE", help="with --gripper: a bin file, in the camera's frame")
    add_camera_options(parser)
    explain_help = "list the hypotheses at this pixel, and the stage or test that rejected each"
    parser.add_argument("--explain", type=float, nargs=2, metavar=("U", "V"), help=explain_help)
    parser.add_argument("--overlay", type=Path, metavar="DIR", help="save each image with its poses drawn on it")
    add_settings_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """An unreadable file yields a red result and exit status 2; the other files are still processed."""
    _validate_inputs(arguments)
    settings = parse_settings(arguments)
    gripper = load_gripper_option(arguments)
    camera = load_camera_source(arguments.camera, arguments.rectified)
    bin = load_bin(arguments.bin) if arguments.bin else None
    if arguments.explain:
        validate_pixel(arguments.explain, camera)
    models = [load_model(path) for path in arguments.model]
    parts = {model.part.name: model.part for model in models}
    recognizer = Recognizer(models, settings)
    recognizer.warm_up(use_depth=bool(arguments.depth))
    grasp_planner = None
    if gripper:
        from robust_perception.grasping.planner import GraspPlanner  # deferred: slow to import

        grasp_planner = GraspPlanner(gripper, list(parts.values()))
    input_paths = [*arguments.images, *arguments.depth]
    overlay_writer = OverlayWriter(arguments.overlay, input_paths) if arguments.overlay else None
    exit_status = 0
    for image_path, depth_path in zip_longest(arguments.images, arguments.depth):
        try:
            view = _load_view(image_path, depth_path, arguments.depth_scale, camera)
        except InputError as error:
            print(f"robust-perception: {error}", file=sys.stderr)
            _print_result(image_path, depth_path, make_failure_result("fault", str(error)))
            exit_status = EXIT_INVALID_INPUT
            continue
        start_time = time.perf_counter()
        result = recognizer.recognize_views([view])
        if grasp_planner:
            result = grasp_planner.add_grasps(result, [view], bin)
        result = replace(result, seconds=time.perf_counter() - start_time)
        hypotheses = explain_pixel(arguments.explain, view, result, models, settings) if arguments.explain else []
        _print_result(image_path, depth_path, result, hypotheses)
        if overlay_writer:
            overlay = draw_overlay(_render_background(view), camera, result, parts, view.depth)
            overlay_writer.write(Path(image_path or depth_path).stem, overlay)
    return exit_status


def _validate_inputs(arguments: argparse.Namespace) -> None:
    image_count = len(arguments.images)
    depth_count = len(arguments.depth)
    if not image_count and not depth_count:
        raise InputError("There is no input. Give an IMAGE, --depth FILE, or both.")
    if image_count and depth_count not in (0, image_count):
        raise InputError(f"There are {image_count} images and {depth_count} --depth files. Give one for each image.")
    if arguments.depth_scale is not None and not depth_count:
        raise InputError("--depth-scale has no effect without --depth. Give the depth file.")
    if arguments.bin and not arguments.gripper:
        raise InputError("--bin has no effect without --gripper. Give the gripper file.")


def _load_view(image_path: str | None, depth_path: str | None, depth_scale: float | None, camera: Camera) -> View:
    """The camera's frame is the world frame, so its pose is exact."""
    image = None if image_path is None else read_image(image_path)
    depth = None if depth_path is None else read_depth(depth_path, depth_scale)
    return View(image, camera, depth, pose_sigma_mm=0, pose_sigma_deg=0)


def _render_background(view: View) -> ImageArray:
    """Return the view's image, or else its shaded depth."""
    if view.image is not None:
        return view.image
    camera = view.camera
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    return render_depth_shading(np.asarray(view.depth, np.float32), pinhole)[..., 0]


def _print_result(
    image_path: str | None, depth_path: str | None, result: Result, hypotheses: Sequence[PixelHypothesis] = ()
) -> None:
    paths = {"image": image_path} | ({"depth": depth_path} if depth_path else {})
    explanation = {"explanation": [hypothesis.to_json() for hypothesis in hypotheses]} if hypotheses else {}
    print(json.dumps(paths | result.to_json() | explanation), flush=True)
