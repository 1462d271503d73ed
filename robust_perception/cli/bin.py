"""`robust-perception bin`: write a bin file from a depth image, or from the pixels of the bin's corners."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from robust_perception.cli.camera_source import load_camera_source, load_depth_source
from robust_perception.cli.options import add_camera_options, add_depth_scale_option
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.grasping.bin import BIN_FILE_SIGNATURE, Bin, save_bin
from robust_perception.grasping.bin_teaching import estimate_bin_from_corners, estimate_bin_from_depth
from robust_perception.grasping.fields import POSE_KEYS, Fields
from robust_perception.io.cad import format_size_mm
from robust_perception.output_files import validate_outputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_camera_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="BIN.yaml", help="the bin file to write")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--depth", type=Path, metavar="SOURCE", help="the empty bin: a depth image, BAG or BAG:TOPIC")
    corner_help = "U V of the rim's four inner corners, in order round the rim"
    source.add_argument("--corners", type=float, nargs=8, metavar="N", help=corner_help)
    add_depth_scale_option(parser)
    size_help = "with --corners: metres from the first corner to the second, and from the second to the third"
    parser.add_argument("--rim-size", type=float, nargs=2, metavar=("X", "Y"), help=size_help)
    parser.add_argument("--height", type=float, metavar="N", help="with --corners: metres from the floor to the rim")
    flare_help = "with --corners: metres that each wall leans outwards (default: 0)"
    parser.add_argument("--flare", type=float, default=0.0, metavar="N", help=flare_help)
    pose_help = "X Y Z QX QY QZ QW of the camera in the node's target_frame (default: the bin is in the camera's frame)"
    parser.add_argument("--camera-pose", type=float, nargs=7, metavar="N", help=pose_help)


def run_command(arguments: argparse.Namespace) -> int:
    validate_outputs("--out", [arguments.out], [arguments.camera, arguments.depth], BIN_FILE_SIGNATURE.encode())
    world_from_camera = None
    if values := arguments.camera_pose:
        world_from_camera = Fields({"position": values[:3], "orientation": values[3:]}, POSE_KEYS).get_pose()
    bin = _estimate_bin(arguments, load_camera_source(arguments.camera, arguments.rectified))
    bin = bin.transform(world_from_camera) if world_from_camera else replace(bin, is_in_camera_frame=True)
    save_bin(bin, arguments.out)
    size = format_size_mm(np.array([*bin.size, bin.height]))
    print(f"floor and height: {size}\nflare: {1000 * bin.flare:.1f} mm\nbin file: {arguments.out}")
    return 0


def _estimate_bin(arguments: argparse.Namespace, camera: Camera) -> Bin:
    if arguments.depth:
        return estimate_bin_from_depth(load_depth_source(arguments.depth, arguments.depth_scale), camera)
    if arguments.rim_size is None or arguments.height is None:
        raise InputError("--corners needs --rim-size X Y and --height, in metres.")
    pixels = np.reshape(arguments.corners, (4, 2))
    return estimate_bin_from_corners(pixels, camera, arguments.rim_size, arguments.height, arguments.flare)
