"""`robust-perception grasps`: a page with a gripper's grasps on a part."""

import argparse
from pathlib import Path

from robust_perception.cli.mesh_options import add_mesh_options
from robust_perception.geometry.symmetry import DeclaredSymmetry
from robust_perception.grasping.generation import make_candidates
from robust_perception.grasping.gripper import load_gripper
from robust_perception.io.cad import load_part
from robust_perception.output_files import PAGE_SIGNATURE, validate_outputs
from robust_perception.prediction.model_file import load_model
from robust_perception.visualization.grasp_page import summarize_candidates, write_grasp_page

EXIT_NO_GRASP = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mesh", type=Path, metavar="MESH", help="a CAD file, or a .model file from `train`")
    parser.add_argument("--gripper", type=Path, required=True, metavar="FILE", help="the gripper file")
    parser.add_argument("--out", type=Path, metavar="PAGE", help="the page to write (default: NAME.grasps.html)")
    add_mesh_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """The exit status is 1 if the part has no grasp."""
    gripper = load_gripper(arguments.gripper)
    page_path: Path = arguments.out or Path(f"{arguments.mesh.stem}.grasps.html")
    validate_outputs("--out", [page_path], [arguments.mesh, arguments.gripper], PAGE_SIGNATURE)
    if arguments.mesh.suffix == ".model":
        part = load_model(arguments.mesh).part
    else:
        part = load_part(arguments.mesh, arguments.units, [DeclaredSymmetry.parse(text) for text in arguments.symmetry])
    candidates = make_candidates(part, gripper)
    write_grasp_page(page_path, part, gripper, candidates)
    print(f"{summarize_candidates(part, gripper, candidates)}\npage: {page_path}")
    return 0 if len(candidates.widths) else EXIT_NO_GRASP
