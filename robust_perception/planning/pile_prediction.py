"""The recogniser's results on path-traced piles of a part."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error, exceeds_tolerance
from robust_perception.planning.accuracy_prediction import sample_distances
from robust_perception.prediction.model import Model, compute_working_focal
from robust_perception.prediction.viewpoints import compute_tilts
from robust_perception.recognizer import Recognizer
from robust_perception.results import Detection
from robust_perception.settings import Settings
from robust_perception.simulation.dataset_config import FINISHES_BY_MATERIAL
from robust_perception.simulation.path_tracing.scene_generation import SceneOptions, generate_scene
from robust_perception.simulation.path_tracing.views import RenderedView, render_views

DEFAULT_PILE_COUNT = 8  # At each distance.
SAMPLE_COUNT = 4  # Paths per pixel, before denoising.
IMAGE_SIZE_DIAMETERS = np.array([3.4, 2.6])  # Width and height: a pile of about ten parts.
MIN_IMAGE_SIZE_PX = 128
MAX_IMAGE_SIZE_PX = 1200  # Bounds the rendering time for a part that is very close.
MIN_PICKABLE_VISIBLE_FRACTION = 0.8  # As in `evaluate`.
MAX_MATCH_DISTANCE_DIAMETERS = 0.25  # Between the centers of an instance and of a detection that refers to it.
NOT_FOUND_CODE = "not_found"
WRONG_POSE_CODE = "wrong_pose"


@dataclass(frozen=True, eq=False)
class PileOutcome:
    """The result on one image. A pickable instance is mostly visible, and within the model's viewing region."""

    distance: float  # metres
    finish: str
    pickable_count: int
    green_count: int  # Pickable instances with a green within the tolerance.
    wrong_green_count: int
    reason_counts: Counter[str]  # Of the other pickable instances.


def compute_green_fraction(outcomes: Iterable[PileOutcome]) -> float:
    """Return the fraction of the pickable instances that are green; 0 if there are none."""
    green_count, pickable_count = np.sum([(pile.green_count, pile.pickable_count) for pile in outcomes], axis=0)
    return float(green_count / max(pickable_count, 1))


def predict_piles(
    model: Model,
    settings: Settings,
    pile_count: int = DEFAULT_PILE_COUNT,
    use_depth: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> list[PileOutcome]:
    """Render and recognise `pile_count` piles at each of the model's nearest, middle and furthest distance."""
    recognizer = Recognizer([model])
    finishes = FINISHES_BY_MATERIAL[model.settings.finish]
    focal = min(model.focal, compute_working_focal(model.part, model.settings))
    principal_point_sigma = settings.principal_point_sigma * focal / model.focal
    settings = replace(settings, principal_point_sigma=principal_point_sigma, roi=None, parts_wanted=0, deadline=0)
    distances = np.repeat(sample_distances(model.settings), pile_count).tolist()
    outcomes = []
    for index, distance in enumerate(distances):
        view = _render_pile(model, focal, distance, finishes[index % len(finishes)], index, use_depth)
        recognizer.reset()
        result = recognizer.recognize(view.image, view.camera, depth=view.depth, settings=settings)
        outcomes.append(score_pile(model, settings, view, result.detections, distance))
        if progress:
            progress(len(outcomes), len(distances))
    return outcomes


def score_pile(
    model: Model, settings: Settings, view: RenderedView, detections: tuple[Detection, ...], distance: float
) -> PileOutcome:
    """Compare `detections` with the ground truth of `view`."""
    part = model.part
    instances = [item for item in view.objects if item.role == "target"]
    pickable_poses = [
        instance.camera_from_part
        for instance in instances
        if instance.visible_fraction >= MIN_PICKABLE_VISIBLE_FRACTION
        and _is_in_viewing_region(model, instance.camera_from_part)
    ]
    codes_by_instance = [_list_reason_codes(model, settings, pose, detections) for pose in pickable_poses]
    green_poses = [part.to_centered_pose(detection.pose) for detection in detections if detection.light == "green"]
    wrong_green_count = sum(
        all(exceeds_tolerance(instance.camera_from_part, pose, part, settings) for instance in instances)
        for pose in green_poses
    )
    reason_counts = Counter(code for codes in codes_by_instance for code in codes)
    green_count = codes_by_instance.count(set())
    return PileOutcome(distance, view.finish, len(pickable_poses), green_count, wrong_green_count, reason_counts)


def _render_pile(model: Model, focal: float, distance: float, finish: str, seed: int, use_depth: bool) -> RenderedView:
    """Render a pile at `distance`, or nearer to the middle of the range, so that its parts are within the range."""
    distance_min, distance_max = model.settings.distance_min, model.settings.distance_max
    margin = min(model.part.diameter, distance_max - distance_min) / 2
    distance = min(max(distance, distance_min + margin), distance_max - margin)
    image_size = IMAGE_SIZE_DIAMETERS * model.part.diameter * focal / distance
    width, height = image_size.clip(MIN_IMAGE_SIZE_PX, MAX_IMAGE_SIZE_PX).astype(int).tolist()
    options = SceneOptions(
        kind="pile",
        finish=finish,
        is_color=False,
        camera=Camera.pinhole(width, height, focal),
        distance_range=(distance, distance),
    )
    scene = generate_scene(model.part, seed, options)
    return render_views(scene, sample_count=SAMPLE_COUNT, with_depth=use_depth)[0]


def _is_in_viewing_region(model: Model, pose: Pose) -> bool:
    """A pile at an end of the range of distances extends beyond it, which a real cell's range would allow for."""
    distance = np.linalg.norm(pose.translation)
    if not model.settings.distance_min <= distance <= model.settings.distance_max:
        return False
    direction = pose.translation @ pose.rotation / distance
    tilt = compute_tilts(direction[None], model.part.symmetry, model.settings)[0]
    return bool(tilt <= np.radians(model.settings.max_tilt_deg))


def _list_reason_codes(model: Model, settings: Settings, truth: Pose, detections: tuple[Detection, ...]) -> set[str]:
    """Return why the instance at `truth` has no green within the tolerance; an empty set if it has one."""
    part = model.part
    candidates = []
    for detection in detections:
        pose = part.to_centered_pose(detection.pose)
        error = compute_normalized_pose_error(truth, pose, part, settings)
        distance = np.linalg.norm(pose.translation - truth.translation)
        if error <= 1 or distance < MAX_MATCH_DISTANCE_DIAMETERS * part.diameter:
            candidates.append((error, detection))
    if not candidates:
        return {NOT_FOUND_CODE}
    error, detection = min(candidates, key=lambda candidate: candidate[0])
    if detection.light == "green":
        return {WRONG_POSE_CODE} if error > 1 else set()
    return {reason.code for reason in detection.reasons}
