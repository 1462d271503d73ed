"""Förstner's planning: the diagnosis of the refined pose, over the viewing region and the distance range.

Edge sigmas depend on shading, so each view is rendered as in training and refined from its ground truth pose.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.diagnosis.pose_diagnosis import PoseDiagnosis, diagnose_pose
from robust_perception.estimation.edge_residuals import EdgeModality
from robust_perception.estimation.refinement import refine_pose
from robust_perception.geometry.directions import compute_cap_fraction, normalize_vectors, sample_cap_directions
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.planning.ambiguity import MAX_AMBIGUOUS_EDGE_DIFFERENCE, AmbiguousPose, find_most_similar_pose
from robust_perception.prediction.model import compute_working_focal
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.sensors.noise import estimate_noise
from robust_perception.sensors.rectification import RectifiedImage
from robust_perception.settings import Settings, TrainingSettings

DEFAULT_VIEW_COUNT = 200  # Over the full sphere: 14 degrees apart.
IMAGES_PER_VIEW = 3  # At each distance, with different lighting.
IMAGE_MARGIN_PX = 12  # Around the part, for the intensity profiles across its silhouette.
MAX_IMAGE_SIZE_PX = 1500  # Bounds the rendered image of a part that is very close.
TOO_FEW_EDGES_CODE = "too_few_edges"


@dataclass(frozen=True, eq=False)
class ViewAccuracy:
    """One direction at one distance. The four figures are medians over its images, and inf if refinement fails."""

    camera_direction: FloatArray  # Unit vector from the part to the camera, in the CAD file's axes.
    pose: Pose
    image: RectifiedImage  # The one with the smallest error bound.
    bound_mm: float
    bound_deg: float
    tolerance_used: float
    sensitivity: float  # The pose error from an undetectable error in one edge, as a fraction of the tolerance.
    pass_fraction: float  # Of the images whose diagnosis has no reason.
    reason_counts: Counter[str]
    most_similar_pose: AmbiguousPose | None

    @property
    def is_ambiguous(self) -> bool:
        rival = self.most_similar_pose
        return rival is not None and rival.edge_difference < MAX_AMBIGUOUS_EDGE_DIFFERENCE

    @property
    def usable_fraction(self) -> float:
        return 0.0 if self.is_ambiguous else self.pass_fraction


@dataclass(frozen=True, eq=False)
class AccuracyPrediction:
    part: Part
    training_settings: TrainingSettings
    focal: float  # pixels
    settings: Settings
    views: dict[float, list[ViewAccuracy]]  # By distance in metres, ascending.


def predict_accuracy(
    part: Part,
    training_settings: TrainingSettings,
    focal: float,
    settings: Settings,
    view_count: int = DEFAULT_VIEW_COUNT,
    progress: Callable[[int, int], None] | None = None,
) -> AccuracyPrediction:
    """Evaluate the unoccluded `part` at the image centre, over the viewing region of `training_settings`."""
    scale = min(compute_working_focal(part, training_settings) / focal, 1.0)
    renderer = ObjectRenderer(part, training_settings)
    evaluator = _ViewEvaluator(part, EdgeMesh.from_part(part), renderer, settings, focal * scale, scale)
    distances = sample_distances(training_settings)
    directions = _sample_camera_directions(training_settings, view_count)
    rng = np.random.default_rng(0)
    views: dict[float, list[ViewAccuracy]] = {distance: [] for distance in distances}
    for completed_count, direction in enumerate(directions, 1):
        for distance in distances:
            views[distance].append(evaluator.evaluate_view(direction, distance, rng))
        if progress:
            progress(completed_count, len(directions))
    return AccuracyPrediction(part, training_settings, focal, settings, views)


def sample_distances(settings: TrainingSettings) -> list[float]:
    """Return the nearest, middle and furthest distance in metres, without duplicates."""
    return sorted(set(np.linspace(settings.distance_min, settings.distance_max, 3).tolist()))


def _sample_camera_directions(settings: TrainingSettings, view_count: int) -> FloatArray:
    """Sample the cap about `settings.up` evenly. Row 0 is `up` itself, the worst case for a flat part."""
    up = np.array(settings.up)
    max_tilt = np.radians(settings.max_tilt_deg)
    count = max(round(view_count * compute_cap_fraction(max_tilt)), view_count // 10, 1)
    return np.vstack([normalize_vectors(up), sample_cap_directions(count, up, max_tilt)])


@dataclass(frozen=True, eq=False)
class _ViewEvaluator:
    part: Part
    mesh: EdgeMesh
    renderer: ObjectRenderer
    settings: Settings
    focal: float  # Pixels, at the recogniser's working resolution.
    scale: float  # The working resolution relative to the camera's.

    def evaluate_view(self, camera_direction: FloatArray, distance: float, rng: np.random.Generator) -> ViewAccuracy:
        pose = Pose(make_rotation_to_z(-camera_direction), np.array([0.0, 0.0, distance]))
        pinhole = self._make_pinhole(distance)
        images = [
            RectifiedImage(np.ascontiguousarray(pixels), pinhole, None, self.scale, Pose.identity())
            for pixels in self.renderer.render_images(pose, pinhole, IMAGES_PER_VIEW, rng)
        ]
        diagnoses = [self._diagnose_image(pose, image) for image in images]
        figures = np.array([_get_figures(diagnosis) for diagnosis in diagnoses])
        bound_mm, bound_deg, tolerance_used, sensitivity = np.median(figures, axis=0).tolist()
        best_image = images[int(figures[:, 0].argmin())]
        codes_by_image = [_get_reason_codes(diagnosis) for diagnosis in diagnoses]
        return ViewAccuracy(
            camera_direction=camera_direction,
            pose=pose,
            image=best_image,
            bound_mm=bound_mm,
            bound_deg=bound_deg,
            tolerance_used=tolerance_used,
            sensitivity=sensitivity,
            pass_fraction=codes_by_image.count([]) / len(images),
            reason_counts=Counter(code for codes in codes_by_image for code in codes),
            most_similar_pose=find_most_similar_pose(self.part, self.mesh, pose, best_image, self.settings),
        )

    def _make_pinhole(self, distance: float) -> Pinhole:
        radius_px = self.focal * self.mesh.radius / np.sqrt(max(distance**2 - self.mesh.radius**2, 1e-12))
        size = int(min(2 * (radius_px + IMAGE_MARGIN_PX), MAX_IMAGE_SIZE_PX))
        return Pinhole(self.focal, size / 2, size / 2, size, size)

    def _diagnose_image(self, pose: Pose, image: RectifiedImage) -> PoseDiagnosis | None:
        modality = EdgeModality(image, estimate_noise(image.pixels).sigma, self.settings)
        refinement = refine_pose(self.mesh, [modality], pose, self.settings)
        return diagnose_pose(refinement, self.part, self.settings) if refinement else None


def _get_figures(diagnosis: PoseDiagnosis | None) -> list[float]:
    """Return [bound_mm, bound_deg, tolerance_used, sensitivity]."""
    if diagnosis is None:
        return [np.inf] * 4
    return [
        diagnosis.bounds.error_bound_mm,
        diagnosis.bounds.error_bound_deg,
        diagnosis.figures["tolerance_used"],
        diagnosis.figures["theoretical_sensitivity"],
    ]


def _get_reason_codes(diagnosis: PoseDiagnosis | None) -> list[str]:
    return [TOO_FEW_EDGES_CODE] if diagnosis is None else [reason.code for reason in diagnosis.reasons]
