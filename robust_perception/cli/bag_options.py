"""The options that `replay`, `check` and `calibrate` share."""

import argparse
from dataclasses import fields
from pathlib import Path
from typing import Any

from robust_perception.cli.options import EXACT_SETTINGS, add_model_option, add_settings_options
from robust_perception.replay.camera_selection import NO_TOPIC, TopicSelection
from robust_perception.replay.run import ReplayJob
from robust_perception.settings import Settings
from robust_perception.workcell.configuration import Configuration, read_parameters
from robust_perception.workcell.job import read_job

# The node parameters that a command may have an option for.
PARAMETER_OPTIONS = (
    *(setting.name for setting in fields(Settings)),
    *("rectified", "frame_id", "target_frame", "gather_views", "gripper", "bin"),
)


def add_bag_options(parser: argparse.ArgumentParser) -> None:
    add_model_option(parser)
    topic_help_texts = {
        "--image-topic": f"required only if the bag has several cameras; {NO_TOPIC}: depth only",
        "--info-topic": "the CameraInfo, if it is outside the image topic's namespace",
        "--depth-topic": f"use this depth image or point cloud; {NO_TOPIC}: a camera without depth",
    }
    for option, help_text in topic_help_texts.items():
        parser.add_argument(option, action="append", default=[], metavar="TOPIC", help=f"{help_text}; once per camera")
    parser.add_argument(
        "--rectified",
        action=argparse.BooleanOptionalAction,
        help="whether the images are rectified; by default, if their topic is image_rect",
    )
    parser.add_argument(
        "--frame-id", metavar="FRAME", help="the camera's optical frame, if the images' frame_id is empty"
    )
    parser.add_argument("--target-frame", metavar="FRAME", help="report poses in this frame of the bag's TF")
    add_settings_options(parser)


def parse_replay_job(bag: str, arguments: argparse.Namespace) -> ReplayJob:
    """Build the job for `bag`. --settings may be the node's ROS parameter file; options override it."""
    parameters: dict[str, Any] = read_parameters(arguments.settings) if arguments.settings else {}
    parameters |= read_job(Configuration().with_values(parameters).node.job)
    option_values = {name: getattr(arguments, name, None) for name in PARAMETER_OPTIONS}
    parameters |= {name: value for name, value in option_values.items() if value is not None}
    for name in ("gripper", "bin"):
        if isinstance(parameters.get(name), str) and parameters[name]:
            parameters[name] = str(Path(parameters[name]).expanduser().absolute())
    parameters |= EXACT_SETTINGS if arguments.exact else {}
    Configuration().with_values(parameters)  # Validates the parameters before the bag is read.
    model_paths = tuple(path.absolute() for path in arguments.model)
    topics = TopicSelection(tuple(arguments.image_topic), tuple(arguments.info_topic), tuple(arguments.depth_topic))
    return ReplayJob(bag, Path(bag).absolute(), model_paths, parameters, topics)
