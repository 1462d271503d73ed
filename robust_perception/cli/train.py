"""`robust-perception train`: build a model from a CAD file, and print a summary of the part."""

import argparse
from pathlib import Path

from tqdm import tqdm

from robust_perception.adaptation import adapt_model
from robust_perception.cli.camera_source import load_camera_source
from robust_perception.cli.distance_options import add_distance_options, estimate_distance_range
from robust_perception.cli.mesh_options import add_mesh_options, describe_part
from robust_perception.cli.options import add_camera_options, add_training_options, parse_training_settings
from robust_perception.cli.progress import show_progress_bar
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.symmetry import parse_declared_symmetries
from robust_perception.io.cad import FORMAT_NAMES, describe_units, load_part
from robust_perception.io.images import read_image, write_image
from robust_perception.output_files import MODEL_SIGNATURE, validate_outputs
from robust_perception.prediction.model_file import save_model
from robust_perception.sensors.rectification import rectify_image
from robust_perception.sensors.scale_validation import validate_part_scale
from robust_perception.training import train
from robust_perception.visualization.overlay import draw_edge_sheet

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".pnm", ".webp")
EDGE_SHEET_SUFFIX = ".edges.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mesh", type=Path, metavar="MESH", help=f"a {FORMAT_NAMES} file")
    add_mesh_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the model file to write")
    parser.add_argument("--name", help="the part's name in results (default: the file's)")
    parser.add_argument(
        "--images", type=Path, metavar="DIR", help="unlabelled camera images, to adapt the edges' detectability"
    )
    add_camera_options(parser)
    add_training_options(parser)
    add_distance_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    camera = load_camera_source(arguments.camera, arguments.rectified)
    model_path: Path = arguments.out
    input_paths = [arguments.mesh, arguments.camera, arguments.settings, arguments.depth]
    validate_outputs("--out", [model_path], input_paths, MODEL_SIGNATURE)
    declared_symmetries = parse_declared_symmetries(" ".join(arguments.symmetry))
    part = load_part(arguments.mesh, arguments.units, declared_symmetries, arguments.name)
    settings = parse_training_settings(arguments, estimate_distance_range(arguments, part.diameter, camera))
    validate_part_scale(part, camera, settings)
    image_paths = _find_adaptation_images(arguments.images, camera) if arguments.images else []
    edge_sheet_path = model_path.with_name(model_path.name + EDGE_SHEET_SUFFIX)
    write_image(edge_sheet_path, draw_edge_sheet(part, settings))
    print(describe_part(part, describe_units(arguments.mesh, arguments.units), camera, settings), flush=True)
    print(f"edges:     {edge_sheet_path}", flush=True)
    with show_progress_bar("training") as progress:
        model = train(part, camera, settings, progress)
    if image_paths:
        adaptation = adapt_model(model, map(read_image, tqdm(image_paths, "learning", mininterval=1)), camera)
        model = adaptation.model
        note = "" if adaptation.green_count else ", so the model holds only the predictions"
        print(f"learned:   from {adaptation.green_count} green poses in {adaptation.image_count} images{note}")
    save_model(model, model_path)
    print(f"classes:   {len(model.classes.representative_views)}: {model.statistics.describe()}")
    print(f"model:     {model_path}")
    return 0


def _find_adaptation_images(directory: Path, camera: Camera) -> list[Path]:
    """Return the image files in `directory`. Each is read and rectified, so that an error occurs before training."""
    paths = sorted(path for path in directory.glob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    paths = [path for path in paths if not path.name.startswith(".") and not path.name.endswith(EDGE_SHEET_SUFFIX)]
    if not paths:
        raise InputError(f"--images {directory} is not a directory with images. Give one with PNG, JPEG or TIFF files.")
    for path in paths:
        image = read_image(path)
        try:
            rectify_image(image, camera)
        except InputError as error:
            raise InputError(f"--images: {path} cannot be used. {error}") from None
    return paths
