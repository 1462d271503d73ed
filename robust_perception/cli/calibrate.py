"""`robust-perception calibrate`: the cameras' poses, focal lengths and depth scales, from a bag of the cell's parts."""

import argparse
from pathlib import Path

from robust_perception.calibration.result_files import (
    FILE_SIGNATURE,
    list_output_paths,
    recommend_parameters,
    write_calibration,
)
from robust_perception.calibration.solver import calibrate_cell
from robust_perception.calibration.static_transforms import select_static_transforms
from robust_perception.calibration.summary import format_calibration
from robust_perception.cli.bag_options import add_bag_options, parse_replay_job
from robust_perception.errors import InputError
from robust_perception.output_files import validate_outputs
from robust_perception.prediction.model_file import load_model
from robust_perception.replay.bag_reader import Bag
from robust_perception.replay.calibration_recording import (
    CALIBRATION_PARAMETERS,
    DEFAULT_FLANGE_FRAME,
    ObservationCollector,
    select_robot_frames,
)
from robust_perception.replay.frames import FrameReader, read_transform_tree
from robust_perception.workcell.configuration import Configuration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", metavar="BAG", help="parts seen from about 12 robot poses, with the robot's TF")
    parser.add_argument("--out", type=Path, default=Path("calibration"), metavar="DIR", help="default: %(default)s")
    parser.add_argument(
        "--flange-frame",
        default=DEFAULT_FLANGE_FRAME,
        metavar="FRAME",
        help="the robot's frame that carries the camera or the gripper (default: %(default)s)",
    )
    parser.add_argument(
        "--base-frame", metavar="FRAME", help="the robot's stationary frame (default: the target frame, or TF's root)"
    )
    add_bag_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    job = parse_replay_job(arguments.bag, arguments)
    configuration = Configuration().with_values(job.parameters)
    models = [load_model(path) for path in job.model_paths]
    with Bag(job.bag_path) as bag:
        tree = read_transform_tree(bag)
        base_frame = arguments.base_frame or configuration.cell.target_frame
        robot = select_robot_frames(tree, base_frame, arguments.flange_frame)
        reader = FrameReader(bag, job.topics, {**job.parameters, **CALIBRATION_PARAMETERS}, (robot.base, robot.flange))
        if not all(camera.image for camera in reader.cameras):
            raise InputError("calibrate needs an intensity image from each camera. Give --image-topic.")
        for path in list_output_paths(arguments.out, len(reader.cameras)):
            validate_outputs("--out", [path], [arguments.settings], FILE_SIGNATURE)
        recording = ObservationCollector(reader, models, robot).collect_recording()
    calibration = calibrate_cell(recording.problem)
    transforms = select_static_transforms(calibration.cameras, recording.optical_frames, robot, tree)
    print(format_calibration(recording.problem, calibration, robot, transforms), flush=True)
    parameters = {"target_frame": robot.base, "frame_axes": recording.frame_axes}
    parameters |= recommend_parameters(calibration, configuration)
    paths = write_calibration(arguments.out, calibration, transforms, recording.camera_infos, parameters)
    launch_path, parameter_path, *camera_paths = paths
    print(f"\nThe transforms hold only with the corrected focal lengths. Use both {launch_path} and {parameter_path}.")
    print("For commands that read image files, not for the camera's driver:", *camera_paths)
    return 0
