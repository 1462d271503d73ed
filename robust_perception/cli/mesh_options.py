"""Shared by `train` and `demo`: the CAD file options, and the summary of the loaded part."""

import argparse

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.io.cad import METERS_PER_UNIT
from robust_perception.sensors.scale_validation import compute_diameter_px, format_size_mm
from robust_perception.settings import TrainingSettings


def add_mesh_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--units", choices=METERS_PER_UNIT, help="the units of an STL, OBJ or PLY file")
    help_text = "rotations to treat as symmetries, such as z:round, x:2 or 1,1,0:3; repeatable"
    parser.add_argument("--symmetry", action="append", default=[], metavar="AXIS:ORDER", help=help_text)


def describe_part(part: Part, units: str, camera: Camera, settings: TrainingSettings) -> str:
    min_width_px = compute_diameter_px(part, camera, settings.distance_max)
    max_width_px = compute_diameter_px(part, camera, settings.distance_min)
    chirality_note = "; its mirror image is another part" if part.symmetry.is_chiral else ""
    lines = [
        f"part:      {part.name}, {len(part.faces)} triangles",
        f"units:     {units}",
        f"size:      {format_size_mm(part.size)}, diameter {1000 * part.diameter:.4g} mm",
        f"symmetry:  {part.symmetry.describe()}{chirality_note}",
    ]
    if part.symmetry.near_axis is not None or len(part.symmetry.near_rotations):
        lines.append("           It has near-symmetries. To treat one as a symmetry, give --symmetry.")
    lines.append(
        f"width:     {min_width_px:.0f} to {max_width_px:.0f} pixels, "
        f"at {settings.distance_max:g} to {settings.distance_min:g} m"
    )
    return "\n".join(lines)
