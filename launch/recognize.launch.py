"""Starts the recogniser on your camera and part or, with no argument about either, on a simulated bin under /demo."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown
from launch_ros.actions import Node

from launch import LaunchDescription
from robust_perception.ros.launch_description import LAUNCH_ARGUMENTS, build_node_descriptions

PACKAGE = "robust_perception"


def create_nodes(context):
    config_directory = Path(get_package_share_directory(PACKAGE), "config")
    return [
        Node(output="screen", on_exit=Shutdown() if node["executable"] == "recognizer" else None, **node)
        for node in build_node_descriptions(context.launch_configurations, config_directory)
    ]


def generate_launch_description():
    arguments = [
        DeclareLaunchArgument(name, default_value="", description=description)
        for name, description in LAUNCH_ARGUMENTS.items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=create_nodes)])
