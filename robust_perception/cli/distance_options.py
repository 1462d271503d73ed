"""Options of `train` that derive the distance range from a depth image, or from the part's width in an image."""

import argparse
from pathlib import Path

import numpy as np

from robust_perception.array_types import Float32Array
from robust_perception.cli.camera_source import load_depth_source
from robust_perception.cli.options import add_depth_scale_option
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera

DEPTH_PERCENTILES = (2, 98)  # exclude flying pixels and false returns
MIN_VALID_DEPTH_FRACTION = 0.05
# Of the distance at which the diameter has the given width. Foreshortening makes that distance too long, and other
# parts lie higher or lower in the pile.
WIDTH_DISTANCE_FACTORS = (0.7, 1.15)


def add_distance_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("instead of --distance")
    sources = group.add_mutually_exclusive_group()
    depth_help = "a depth image of the filled bin: a PNG, TIFF or NPY file, BAG or BAG:TOPIC"
    sources.add_argument("--depth", type=Path, metavar="FILE", help=depth_help)
    sources.add_argument("--width-px", type=float, metavar="N", help="the part's longest extent in an image, in pixels")
    add_depth_scale_option(group)


def estimate_distance_range(
    arguments: argparse.Namespace, diameter: float, camera: Camera
) -> tuple[float, float] | None:
    """Return the minimum and maximum distance in metres, or None without --depth and --width-px."""
    if arguments.depth is None and arguments.width_px is None:
        return None
    if arguments.distance:
        raise InputError("Give only one of --distance, --depth and --width-px.")
    if arguments.depth:
        depth = load_depth_source(arguments.depth, arguments.depth_scale)
        minimum, maximum = _estimate_from_depth(depth, diameter, camera)
    elif 0 < arguments.width_px < np.inf:
        minimum, maximum = np.multiply(WIDTH_DISTANCE_FACTORS, camera.focal * diameter / arguments.width_px)
    else:
        raise InputError(f"--width-px ({arguments.width_px:g}) must be a positive number of pixels.")
    return float(f"{minimum:.3g}"), float(f"{maximum:.3g}")


def _estimate_from_depth(depth: Float32Array, diameter: float, camera: Camera) -> tuple[float, float]:
    """Use the depths of the central half of the width and height, which excludes the surroundings of the bin.

    The minimum allows for one more layer of parts. The maximum is that of a part in a corner of that region.
    """
    height, width = depth.shape
    region = depth[height // 4 : height - height // 4, width // 4 : width - width // 4]
    valid_fraction = np.mean(region > 0)
    if valid_fraction < MIN_VALID_DEPTH_FRACTION:
        raise InputError(
            f"--depth: only {valid_fraction:.0%} of the image's centre has depth. Give another image, or --distance."
        )
    nearest, farthest = np.percentile(region[region > 0], DEPTH_PERCENTILES)
    corner_slope = np.hypot(camera.width, camera.height) / (4 * camera.focal)
    return float(max(nearest - diameter / 2, nearest / 2)), float(farthest * np.hypot(1, corner_slope))
