"""The bundled demo part and camera, and scaled or mirrored copies of any part."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.symmetry import Symmetry
from robust_perception.io.cad import load_part

DEMO_MESH = Path(__file__).parent.parent / "data" / "pocket_block.ply"  # in millimetres
DEMO_GRIPPER = DEMO_MESH.with_name("gripper.yaml")
DEMO_FRAME_ID = "camera_optical_frame"
DEMO_DIAMETER_M = 0.07808
DEMO_DISTANCE = (0.42, 0.56)  # metres


@cache
def demo_part() -> Part:
    return load_part(DEMO_MESH, "mm")


def demo_camera() -> Camera:
    return Camera.pinhole(640, 480, 900.0)


def compute_demo_distance(part: Part) -> tuple[float, float]:
    """Return DEMO_DISTANCE scaled so that `part` has the demo part's size in pixels, to three significant digits."""
    min_distance, max_distance = (float(f"{value * part.diameter / DEMO_DIAMETER_M:.3g}") for value in DEMO_DISTANCE)
    return min_distance, max_distance


def scale_part(part: Part, diameter: float) -> Part:
    """Return `part` scaled uniformly to `diameter` metres."""
    factor = diameter / part.diameter
    symmetry = replace(
        part.symmetry,
        near_shifts=part.symmetry.near_shifts * factor,
        mirror_shifts=part.symmetry.mirror_shifts * factor,
    )
    return replace(
        part,
        vertices=part.vertices * factor,
        centre=part.centre * factor,
        diameter=diameter,
        hull=part.hull * factor,
        symmetry=symmetry,
    )


def make_mirror_image(part: Part) -> Part | None:
    """Return `part` reflected in x, for use as a distractor, or None if it is not chiral."""
    if not part.symmetry.is_chiral:
        return None
    reflection = np.array([-1.0, 1.0, 1.0])
    return replace(
        part,
        name=f"mirrored {part.name}",
        vertices=part.vertices * reflection,
        faces=np.ascontiguousarray(part.faces[:, ::-1]),
        centre=part.centre * reflection,
        hull=part.hull * reflection,
        symmetry=Symmetry(),
    )
