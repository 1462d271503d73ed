"""`robust-perception demo`: a part in a simulated bin, through the library or through real ROS nodes."""

import argparse
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.cli.mesh_options import add_mesh_options, describe_part
from robust_perception.cli.progress import show_progress_bar
from robust_perception.errors import InputError
from robust_perception.geometry.part import Part
from robust_perception.geometry.symmetry import parse_declared_symmetries
from robust_perception.grasping.gripper import FINGER_KEYS, MAX_LENGTH_M
from robust_perception.io.cad import describe_units, load_part
from robust_perception.io.calibration import save_camera
from robust_perception.io.depth import DEFAULT_DEPTH_SCALE, SATURATED_UINT16
from robust_perception.io.images import write_image
from robust_perception.model_cache import get_cache_path, load_or_train_model
from robust_perception.output_files import MODEL_SIGNATURE, validate_outputs, write_output
from robust_perception.precompilation import compile_in_background
from robust_perception.prediction.model import Model
from robust_perception.prediction.model_file import save_model
from robust_perception.recognizer import Recognizer
from robust_perception.replay.bag_writer import generate_camera_records, replace_bag
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import (
    DEMO_DIAMETER_M,
    DEMO_FRAME_ID,
    DEMO_GRIPPER,
    DEMO_MESH,
    compute_demo_distance,
    demo_camera,
)
from robust_perception.visualization.overlay import draw_overlay

PART_COUNT = 8  # Instances in the bin.
FRAME_COUNT = 3  # The bin is shaken between frames.
MODEL_NAME = "demo.model"
CAMERA_NAME = "demo_camera.yaml"
IMAGE_NAME = "demo_bin.png"
DEPTH_NAME = "demo_depth.png"
GRIPPER_NAME = "demo_gripper.yaml"
BAG_NAME = "demo_bag"
OVERLAY_NAMES = [f"overlay_{number}.png" for number in range(1, FRAME_COUNT + 1)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mesh", type=Path, nargs="?", metavar="MESH", help="your CAD file (default: a bundled part)")
    add_mesh_options(parser)
    parser.add_argument("--ros", action="store_true", help="run the camera and the recogniser as ROS nodes")
    parser.add_argument(
        "--empty-bin", action="store_true", help="with --ros: then let the example planner empty the bin"
    )
    parser.add_argument("--out", type=Path, default=Path("demo_output"), metavar="DIR", help="default: demo_output")


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.empty_bin and not arguments.ros:
        raise InputError("--empty-bin needs --ros. Add it, or omit --empty-bin.")
    if arguments.ros and not find_spec("rclpy"):
        raise InputError("--ros needs rclpy. Source ROS 2, run pip install '.[ros]', or omit --ros.")
    mesh_path = arguments.mesh or DEMO_MESH
    units = arguments.units if arguments.mesh else "mm"
    part = load_part(mesh_path, units, parse_declared_symmetries(" ".join(arguments.symmetry)))
    settings = TrainingSettings(*compute_demo_distance(part))
    _validate_output_directory(arguments.out, mesh_path)
    arguments.out.mkdir(parents=True, exist_ok=True)
    print(describe_part(part, describe_units(mesh_path, units), demo_camera(), settings), flush=True)
    is_first_run = not get_cache_path(part, demo_camera(), settings).exists()
    with compile_in_background() if is_first_run else nullcontext():
        return _run_demo(_train_model(part, settings), arguments, mesh_path, units)


def _run_demo(model: Model, arguments: argparse.Namespace, mesh_path: Path, units: str | None) -> int:
    """Write the example files, and print and draw the result of each frame. Returns the exit status."""
    images, depth = _render_frames(model.part)
    model_path = _write_example_files(model, images, depth, arguments.out)
    if arguments.ros:
        from robust_perception.ros.demo import recognize_through_nodes

        symmetry = " ".join(arguments.symmetry)
        camera_parameters = {"parts": PART_COUNT, "mesh": str(mesh_path), "units": units or "", "symmetry": symmetry}
        frames = recognize_through_nodes(model_path, camera_parameters, FRAME_COUNT)
    else:
        frames = _recognize_images(model, images)
    for number, (result, overlay) in enumerate(frames, 1):
        overlay_path = arguments.out / OVERLAY_NAMES[number - 1]
        write_image(overlay_path, overlay)
        milliseconds = 1000 * result["seconds"]
        print(f"\nFrame {number}: {result['light'].upper()} in {milliseconds:.0f} ms, drawn in {overlay_path}")
        print("\n".join(map(_format_detection, result["detections"])) or _format_reasons(result), flush=True)
    if not arguments.empty_bin:
        return 0
    from robust_perception.ros.demo import empty_bin_through_nodes

    print("\nThe example planner empties the bin, with depth:", flush=True)
    return 0 if empty_bin_through_nodes(model_path, camera_parameters, None if arguments.mesh else DEMO_GRIPPER) else 1


def _validate_output_directory(output_directory: Path, mesh_path: Path) -> None:
    names = [MODEL_NAME, CAMERA_NAME, IMAGE_NAME, DEPTH_NAME, GRIPPER_NAME]
    names += [f"{BAG_NAME}/metadata.yaml", f"{BAG_NAME}/{BAG_NAME}.mcap"]
    output_paths = [output_directory / name for name in names + OVERLAY_NAMES]
    validate_outputs("--out", output_paths, [mesh_path], MODEL_SIGNATURE)


def _train_model(part: Part, settings: TrainingSettings) -> Model:
    with show_progress_bar(f"training {part.name}") as progress:
        return load_or_train_model(part, demo_camera(), settings, progress=progress)


def _render_frames(part: Part) -> tuple[list[UInt8Array], Float32Array]:
    """Return FRAME_COUNT images, and the depth of the first."""
    simulated_bin = SimulatedBin([part], demo_camera(), compute_demo_distance(part), PART_COUNT)
    images = [simulated_bin.photograph()]
    depth = simulated_bin.measure_depth()
    while len(images) < FRAME_COUNT:
        simulated_bin.shake()
        images.append(simulated_bin.photograph())
    return images, depth


def _format_gripper(part: Part) -> str:
    """Return the demo's gripper file, scaled to the diameter of `part`."""
    fields = yaml.safe_load(DEMO_GRIPPER.read_text())
    for key in (*FINGER_KEYS, "palm_size", "approach_distance"):
        lengths = np.multiply(fields[key], part.diameter / DEMO_DIAMETER_M)
        fields[key] = np.minimum(lengths, MAX_LENGTH_M).round(4).tolist()
    return "# Lengths are in metres.\n" + yaml.safe_dump(fields, sort_keys=False, default_flow_style=None)


def _write_example_files(model: Model, images: list[UInt8Array], depth: Float32Array, output_directory: Path) -> Path:
    """Write example inputs for the other commands. Returns the model's path."""
    model_path = output_directory / MODEL_NAME
    camera_path = output_directory / CAMERA_NAME
    image_path = output_directory / IMAGE_NAME
    depth_path = output_directory / DEPTH_NAME
    gripper_path = output_directory / GRIPPER_NAME
    bag_path = output_directory / BAG_NAME
    save_model(model, model_path)
    save_camera(demo_camera(), camera_path)
    write_image(image_path, images[0])
    write_image(depth_path, np.minimum(np.rint(depth / DEFAULT_DEPTH_SCALE), SATURATED_UINT16).astype(np.uint16))
    write_output(gripper_path, _format_gripper(model.part))
    replace_bag(bag_path, generate_camera_records(images, demo_camera(), DEMO_FRAME_ID))
    print(f"model:     {model_path}")
    print(f"camera:    {camera_path}")
    print(f"image:     {image_path}")
    print(f"depth:     {depth_path}")
    print(f"gripper:   {gripper_path}")
    print(f"bag:       {bag_path}", flush=True)
    return model_path


def _recognize_images(model: Model, images: list[UInt8Array]) -> Iterator[tuple[dict[str, Any], UInt8Array]]:
    """Yield each image's result as JSON, and its overlay."""
    camera = demo_camera()
    recognizer = Recognizer([model])
    recognizer.warm_up()
    for image in images:
        result = recognizer.recognize(image, camera)
        yield result.to_json(), draw_overlay(image, camera, result, {model.part.name: model.part})


def _format_detection(detection: dict[str, Any]) -> str:
    position = " ".join(f"{1000 * value:6.1f}" for value in detection["position"])
    orientation = " ".join(f"{value:6.3f}" for value in detection["orientation"])
    bound = f"±{detection['error_bound_mm']:.1f} mm ±{detection['error_bound_deg']:.1f}°"
    codes = " ".join(reason["code"] for reason in detection["reasons"])
    return f"  {detection['light']:6}  at {position} mm  quaternion {orientation}  {bound}  {codes}".rstrip()


def _format_reasons(result: dict[str, Any]) -> str:
    return "\n".join(f"  {reason['message']}" for reason in result["reasons"])
