"""Adapt a model to a workcell's own images, by measuring which features are detected at green poses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from robust_perception.array_types import Float32Array, ImageArray
from robust_perception.detection.correspondence_search import (
    EXTRA_ROW_COUNT,
    INVERSE_DEPTH_ROW,
    MatchingContext,
    find_correspondences,
)
from robust_perception.detection.preprocessing import preprocess_frame
from robust_perception.geometry.camera import Camera
from robust_perception.prediction.feature_adaptation import FeatureObservations, adapt_features
from robust_perception.prediction.model import Model
from robust_perception.prediction.view_sampling import INLIER_THRESHOLD_PX, TRAINING_ANGLE_GATE
from robust_perception.prediction.viewpoint_model import MAX_FEATURE_COUNT
from robust_perception.recognizer import Recognizer
from robust_perception.rendering.edges import VisibleEdges, sample_visible_edges
from robust_perception.segmentation import scanline_index

OCCLUSION_MARGIN_PX = 2  # Within this distance of an occluder, the occluder's own edges mask a feature.
DEPTH_ONLY_SPACING_PX = 1e6  # A sample spacing for calls that need only the depth image.


@dataclass(frozen=True, eq=False)
class AdaptationResult:
    model: Model
    image_count: int
    green_count: int


def adapt_model(model: Model, images: Iterable[ImageArray], camera: Camera) -> AdaptationResult:
    """Update the detectabilities and reliabilities from the green detections in unlabeled `images`."""
    recognizer = Recognizer([model])
    image_observations = [_observe_features(recognizer, image, camera) for image in images]
    observations = [instance for instances in image_observations for instance in instances]
    adapted_model = replace(model, viewpoint_model=adapt_features(model.viewpoint_model, observations))
    return AdaptationResult(adapted_model, len(image_observations), len(observations))


def _observe_features(recognizer: Recognizer, image: ImageArray, camera: Camera) -> list[FeatureObservations]:
    """Match the features of each green detection, except those that another detection occludes."""
    model = recognizer.models[0]
    detections = recognizer.recognize(image, camera).detections
    frame = preprocess_frame(image, camera, [model], recognizer.settings)
    rectified = frame.detection_image
    context = MatchingContext(model.viewpoint_model, frame.edge_map.scanline_index, rectified.pinhole)
    pinhole_from_camera = rectified.camera_from_pinhole.inverse()
    poses = [pinhole_from_camera @ model.part.to_centered_pose(detection.pose) for detection in detections]
    renderings = [sample_visible_edges(model.mesh, pose, rectified.pinhole, DEPTH_ONLY_SPACING_PX) for pose in poses]

    search_lines = scanline_index.make_search_lines(EXTRA_ROW_COUNT)
    table = search_lines.floats
    observations = []
    for index, (detection, pinhole_from_part) in enumerate(zip(detections, poses, strict=True)):
        view_index = find_correspondences(
            context, pinhole_from_part.matrix, MAX_FEATURE_COUNT, TRAINING_ANGLE_GATE, search_lines
        )
        if detection.light != "green" or view_index < 0:
            continue
        is_visible = (table[scanline_index.INSIDE_ROW] > 0) & (model.viewpoint_model.edge_ids[view_index] >= 0)
        u, v = table[scanline_index.U_ROW], table[scanline_index.V_ROW]
        for occluder in renderings[:index] + renderings[index + 1 :]:
            is_visible &= _sample_max_inverse_depth(occluder, u, v) < table[INVERSE_DEPTH_ROW]
        is_matched = np.abs(table[scanline_index.OFFSET_ROW, is_visible]) < INLIER_THRESHOLD_PX
        candidate_counts = table[scanline_index.CANDIDATE_COUNT_ROW, is_visible]
        observations.append(FeatureObservations(view_index, np.flatnonzero(is_visible), is_matched, candidate_counts))
    return observations


def _sample_max_inverse_depth(rendering: VisibleEdges, u: Float32Array, v: Float32Array) -> Float32Array:
    """Return the maximum 1 / z within OCCLUSION_MARGIN_PX of each pixel (`u`, `v`); 0 where the part is absent."""
    padded = np.pad(rendering.inverse_depth, 1)
    offsets = np.arange(-OCCLUSION_MARGIN_PX, OCCLUSION_MARGIN_PX + 1)
    rows = (np.rint(v).astype(int)[:, None] + offsets + 1 - rendering.top).clip(0, padded.shape[0] - 1)
    columns = (np.rint(u).astype(int)[:, None] + offsets + 1 - rendering.left).clip(0, padded.shape[1] - 1)
    return np.asarray(padded[rows[:, :, None], columns[:, None, :]].max(axis=(1, 2)))
