"""A part's grasp candidates: the user's, multiplied by the part's symmetry, or else generated from its mesh."""

from collections.abc import Sequence

import numpy as np

from robust_perception.geometry.part import Part
from robust_perception.geometry.symmetry import make_axis_rotations
from robust_perception.grasping.antipodal import generate_antipodal_candidates
from robust_perception.grasping.candidates import GRIPS, Candidates, concatenate_candidates
from robust_perception.grasping.flat_patches import generate_patch_candidates
from robust_perception.grasping.gripper import Gripper, ParallelGripper, SurfaceGripper, UserGrasp

AXIAL_ROTATION_COUNT = 24  # Samples of a continuous symmetry.
ROTATION_180_DEG = np.diag([-1.0, -1.0, 1.0])  # About the approach.


def make_candidates(part: Part, gripper: Gripper) -> Candidates:
    """Generated grasps sample the whole surface, and so include their symmetric equivalents."""
    if part.name in gripper.user_grasps:
        groups = [_expand_user_grasps(part, gripper, gripper.user_grasps[part.name])]
    elif isinstance(gripper, ParallelGripper):
        groups = [generate_antipodal_candidates(part, gripper, grip) for grip in gripper.grips]
    else:
        assert isinstance(gripper, SurfaceGripper)
        groups = [generate_patch_candidates(part, gripper)]
    if len(gripper.tool_boxes):  # Only a tool mesh breaks the gripper's own symmetry.
        groups += [group._replace(rotations=group.rotations @ ROTATION_180_DEG) for group in groups]
    return concatenate_candidates(groups)


def _expand_user_grasps(part: Part, gripper: Gripper, grasps: Sequence[UserGrasp]) -> Candidates:
    symmetries = part.symmetry.rotations
    if part.symmetry.axis is not None:
        angles = 2 * np.pi * np.arange(AXIAL_ROTATION_COUNT) / AXIAL_ROTATION_COUNT
        symmetries = (symmetries[:, None] @ make_axis_rotations(part.symmetry.axis, angles)).reshape(-1, 3, 3)
    count = len(symmetries)
    groups = []
    for grasp in grasps:
        width, max_gap = _get_contact_geometry(gripper, grasp)
        group = Candidates(
            symmetries @ grasp.cad_from_grasp.rotation,
            symmetries @ (grasp.cad_from_grasp.translation - part.centre),
            np.zeros(count),
            np.full(count, width),
            np.full(count, max_gap),
            np.full((count, 3), np.inf),
            np.full(count, GRIPS.index(grasp.grip)),
        )
        groups.append(group)
    return concatenate_candidates(groups)


def _get_contact_geometry(gripper: Gripper, grasp: UserGrasp) -> tuple[float, float]:
    """Return the grasp's width and maximum gap."""
    if isinstance(gripper, SurfaceGripper):
        return gripper.diameter, 0.0
    assert isinstance(gripper, ParallelGripper)
    min_width, max_width = gripper.get_width_range(grasp.grip)
    return grasp.width, (max_width - grasp.width if grasp.grip == "outside" else grasp.width - min_width) / 2
