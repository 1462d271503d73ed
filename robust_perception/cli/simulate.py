"""`robust-perception simulate`: bins of the given parts, as a data set for `evaluate`."""

import argparse
from pathlib import Path

from robust_perception.cli.progress import show_progress_bar
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.io.cad import METERS_PER_UNIT, load_part
from robust_perception.rendering.shading import MATERIAL_RANGES
from robust_perception.sensors.scale_validation import validate_part_scale
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.dataset import write_dataset
from robust_perception.simulation.dataset_config import LAYOUTS, RENDERERS, DatasetConfig
from robust_perception.simulation.parts import scale_part
from robust_perception.simulation.path_tracing.scene_generation import MAX_VIEW_COUNT

MIN_DIAMETER_MM = 1e-3
MAX_DIAMETER_MM = 1e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("meshes", type=Path, nargs="+", metavar="MESH", help="CAD files; they become objects 1, 2, ...")
    parser.add_argument("--units", choices=METERS_PER_UNIT, help="the units of STL, OBJ and PLY files")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty directory")
    parser.add_argument(
        "--images",
        type=int,
        default=DatasetConfig.image_count,
        metavar="N",
        help="for each part and layout (default: %(default)s)",
    )
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=DatasetConfig.layouts, help="(default: all)")
    parser.add_argument(
        "--size", type=int, nargs=2, default=(1024, 768), metavar=("W", "H"), help="of the images (default: 1024 768)"
    )
    parser.add_argument(
        "--focal", type=float, metavar="PX", help="the focal length (default: 1400 for each 1024 of the width)"
    )
    parser.add_argument(
        "--distance", type=float, nargs=2, metavar=("MIN", "MAX"), help="in metres (default: from each part's diameter)"
    )
    parser.add_argument("--diameter", type=float, metavar="MM", help="scale every part to this diameter")
    parser.add_argument(
        "--finish", choices=["any", *MATERIAL_RANGES], default="any", help="of the parts (default: any)"
    )
    parser.add_argument("--colour", action="store_true", help="colour images, not grey")
    parser.add_argument(
        "--wear", action="store_true", help="a cluttered table, marked and bent parts, an oblique camera"
    )
    parser.add_argument("--jpeg", type=int, default=0, metavar="QUALITY", help="write JPEG of this quality, not PNG")
    parser.add_argument(
        "--systematic-errors", action="store_true", help="sample calibration and size errors with the default sigmas"
    )
    parser.add_argument(
        "--renderer",
        choices=RENDERERS,
        default=DatasetConfig.renderer,
        help="path-traced is realistic and slow (default: %(default)s)",
    )
    parser.add_argument(
        "--samples",
        type=int,
        default=DatasetConfig.sample_count,
        metavar="N",
        help="the path tracer's paths per pixel (default: %(default)s)",
    )
    parser.add_argument("--depth", action="store_true", help="write a depth image for each image")
    parser.add_argument(
        "--views", type=int, default=1, metavar="N", help=f"camera poses for each arrangement, up to {MAX_VIEW_COUNT}"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N")


def run_command(arguments: argparse.Namespace) -> int:
    config = _parse_config(arguments)
    parts = [load_part(path, arguments.units) for path in arguments.meshes]
    if arguments.diameter is not None:
        parts = [scale_part(part, arguments.diameter / 1000) for part in parts]
    for part in parts:
        validate_part_scale(part, config.camera, TrainingSettings(*config.get_distance_range(part)))
    with show_progress_bar("simulating") as progress:
        write_dataset(parts, config, arguments.out, progress)
    for obj_id, part in enumerate(parts, 1):
        min_distance, max_distance = config.get_distance_range(part)
        distance_text = f"{min_distance:.3g} to {max_distance:.3g} m"
        print(f"object {obj_id}: {part.name}, diameter {1000 * part.diameter:.4g} mm, at {distance_text}")
    return 0


def _parse_config(arguments: argparse.Namespace) -> DatasetConfig:
    if arguments.images < 1:
        raise InputError(f"--images ({arguments.images}) must be 1 or more.")
    if arguments.samples < 1:
        raise InputError(f"--samples ({arguments.samples}) must be 1 or more.")
    if not 1 <= arguments.views <= MAX_VIEW_COUNT:
        raise InputError(f"--views ({arguments.views}) must be from 1 to {MAX_VIEW_COUNT}.")
    if arguments.wear and arguments.renderer == "path-traced":
        raise InputError("--wear applies to --renderer raster only. Omit it: the path tracer always samples wear.")
    if arguments.seed < 0:
        raise InputError(f"--seed ({arguments.seed}) must be 0 or more.")
    if not 0 <= arguments.jpeg <= 100:
        raise InputError(f"--jpeg ({arguments.jpeg}) must be from 1 to 100.")
    if arguments.diameter is not None and not MIN_DIAMETER_MM <= arguments.diameter <= MAX_DIAMETER_MM:
        raise InputError(
            f"--diameter ({arguments.diameter:g}) must be from {MIN_DIAMETER_MM:g} to {MAX_DIAMETER_MM:g} mm."
        )
    width, height = arguments.size
    focal = 1400 * max(width, 1) / 1024 if arguments.focal is None else arguments.focal
    return DatasetConfig(
        Camera.pinhole(width, height, focal),
        image_count=arguments.images,
        layouts=tuple(arguments.layouts),
        distance=tuple(arguments.distance) if arguments.distance else None,
        colour=arguments.colour,
        finish=arguments.finish,
        systematic_errors=arguments.systematic_errors,
        wear=arguments.wear,
        jpeg_quality=arguments.jpeg,
        seed=arguments.seed,
        renderer=arguments.renderer,
        sample_count=arguments.samples,
        with_depth=arguments.depth,
        view_count=arguments.views,
    )
