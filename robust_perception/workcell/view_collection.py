"""The views that are fused into one result: those of several cameras, and those gathered from earlier frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robust_perception.geometry.pose_error import compute_rotation_angle
from robust_perception.results import Reason
from robust_perception.sensors.view import MAX_VIEW_COUNT, View
from robust_perception.workcell.configuration import CellSettings
from robust_perception.workcell.extrinsic_uncertainty import compute_pose_sigmas
from robust_perception.workcell.report import FrameRejectedError, FrameSet
from robust_perception.workcell.view_builder import LocatedView, ViewBuilder

# Two views of one camera within these limits share their errors, so the later one replaces the earlier one.
MAX_REPEATED_VIEW_DISTANCE_M = 0.01
MAX_REPEATED_VIEW_ANGLE_RAD = np.radians(2)


def build_views(frame_set: FrameSet, builder: ViewBuilder) -> tuple[list[LocatedView], list[Reason]]:
    """Return the usable views, and a reason for each other camera. If none is usable, raises the first one's error."""
    views = []
    errors = []
    causes = dict.fromkeys(frame_set.missing_cameras, "It has no frame with a matching stamp. Check the camera.")
    for frame in frame_set.frames:
        try:
            views.append(builder.build_view(frame))
        except FrameRejectedError as error:
            errors.append(error.copy())
            causes[frame.name] = str(error)
    if not views:
        raise errors[0].copy()
    return views, [Reason("camera_unavailable", f"{name} is not used. {cause}") for name, cause in causes.items()]


def merge_views(earlier_views: Sequence[LocatedView], new_views: Sequence[LocatedView]) -> list[LocatedView]:
    """Return at most MAX_VIEW_COUNT views. The first, to which the tilt limits refer, is the last to be dropped."""
    views = list(earlier_views)
    for new_view in new_views:
        index = next((index for index, view in enumerate(views) if _is_repeated(view, new_view)), len(views))
        views[index : index + 1] = [new_view]
    while len(views) > MAX_VIEW_COUNT:
        views.remove(next((view for view in views[1:] if view not in new_views), views[0]))
    return views


def express_views(views: Sequence[LocatedView], primary: LocatedView, settings: CellSettings) -> list[View]:
    """Return the views with `primary`'s camera as the world frame.

    A single view has no pose uncertainty here, because `add_extrinsic_uncertainty` adds it with its direction.
    """
    if len(views) == 1:
        return [replace(primary.view, pose_sigma_mm=0, pose_sigma_deg=0)]
    primary_from_fixed = primary.fixed_trajectory.target_from_camera.inverse()
    names = [located.view.name for located in views]
    expressed = []
    for index, located in enumerate(views):
        sigma_mm, sigma_deg = compute_pose_sigmas(located, settings)
        expressed.append(
            replace(
                located.view,
                world_from_camera=primary_from_fixed @ located.fixed_trajectory.target_from_camera,
                pose_sigma_mm=sigma_mm,
                pose_sigma_deg=sigma_deg,
                name=names[index] if names.count(names[index]) == 1 else f"{names[index]} #{index + 1}".strip(),
            )
        )
    return expressed


def _is_repeated(first: LocatedView, second: LocatedView) -> bool:
    first_pose, second_pose = (located.fixed_trajectory.target_from_camera for located in (first, second))
    return bool(
        first.camera_index == second.camera_index
        and np.linalg.norm(first_pose.translation - second_pose.translation) < MAX_REPEATED_VIEW_DISTANCE_M
        and compute_rotation_angle(first_pose.rotation, second_pose.rotation) < MAX_REPEATED_VIEW_ANGLE_RAD
    )
