"""The views of a target, in the frame of the target image's camera."""

import math
from dataclasses import replace

from robust_perception.evaluation.dataset import Dataset, Frame, Target
from robust_perception.sensors.view import DEFAULT_POSE_SIGMA_DEG, DEFAULT_POSE_SIGMA_MM, View

RELATIVE_POSE_SIGMA_FACTOR = math.sqrt(2)  # A relative pose has the independent errors of two camera poses.


def list_frames(dataset: Dataset, target: Target, view_count: int) -> list[Frame]:
    """Return, for each sensor, the target's image and the scene's next `view_count` - 1, cyclically and once each."""
    other_ids = [im_id for im_id in dataset.list_image_ids(target.scene_id) if im_id != target.im_id]
    other_ids.sort(key=lambda im_id: (im_id < target.im_id, im_id))
    image_ids = [target.im_id, *other_ids[: view_count - 1]]
    return [Frame(target.scene_id, im_id, suffix) for im_id in image_ids for suffix in dataset.sensor_suffixes]


def load_views(dataset: Dataset, target: Target, view_count: int = 1, use_depth: bool = False) -> list[View]:
    """The first view is the target's. It defines the world frame, so its pose is the identity and is exact."""
    target_frame, *other_frames = list_frames(dataset, target, view_count)
    views = [replace(_load_view(dataset, target_frame, use_depth), pose_sigma_mm=0.0, pose_sigma_deg=0.0)]
    for frame in other_frames:
        target_from_world = dataset.read_camera_from_world(target_frame)
        view = replace(
            _load_view(dataset, frame, use_depth and dataset.has_depth_directory(frame)),
            world_from_camera=target_from_world @ dataset.read_camera_from_world(frame).inverse(),
            pose_sigma_mm=RELATIVE_POSE_SIGMA_FACTOR * DEFAULT_POSE_SIGMA_MM,
            pose_sigma_deg=RELATIVE_POSE_SIGMA_FACTOR * DEFAULT_POSE_SIGMA_DEG,
        )
        views.append(view)
    return views


def _load_view(dataset: Dataset, frame: Frame, use_depth: bool) -> View:
    image, camera = dataset.load_view(frame)
    depth = dataset.load_depth(frame, camera) if use_depth else None
    return View(image, camera, depth, name=f"image {frame.im_id}{frame.sensor_suffix}")
