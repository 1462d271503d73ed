"""Camps' view classification: how often a correct class is among the k most probable.

A class is correct if its representative view direction is near the true one. Template matching, which scores each
class's most detectable features, is compared with a Gaussian over the four counts of the paper's feature vector.
"""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

from robust_perception.array_types import FloatArray, ImageArray, UInt8Array
from robust_perception.detection.stage_trace import VIEW_CLASSIFICATION_STAGE
from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.evaluation.experiments.piles import generate_scenes, train_demo_model
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model, compute_nominal_distance
from robust_perception.recognizer import Recognizer
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.segmentation.junctions import count_features, find_junctions
from robust_perception.segmentation.segmenter import detect_edges
from robust_perception.sensors.rectification import rectify_image
from robust_perception.simulation.parts import demo_camera

DEFAULT_TRIAL_COUNT = 40  # Piles.
ISOLATED_PARTS_PER_TRIAL = 3
TOP_K_VALUES = (1, 2, 3, 5, 10, 20)
MAX_DIRECTION_ERROR_RAD = np.radians(15)  # A class's radius plus the step between views.
MAX_LATERAL_ERROR_RADII = 0.25  # A candidate this close to a part's view ray belongs to that part.


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    write_report(output_directory, measure_ranks(train_demo_model(), trial_count, seed))


def measure_ranks(model: Model, trial_count: int, seed: int) -> dict[str, FloatArray]:
    """Return, for each classifier and scene type, the rank of each part's first correct class; infinite if none."""
    rng = np.random.default_rng(seed)
    recognizer = Recognizer([model])
    pile_ranks = []
    for scene in generate_scenes(model, trial_count, seed):
        candidates = _generate_candidates(recognizer, scene.image)
        for true_pose in scene.pickable_poses:
            pile_ranks.append(_compute_rank(_select_view_directions(model, candidates, true_pose), true_pose))

    renderer = ObjectRenderer(model.part, model.settings)
    pinhole = rectify_image(scene.image, demo_camera()).pinhole
    class_directions = model.viewpoint_model.rotations[model.classes.representative_views, 2]
    translation = np.array([0, 0, compute_nominal_distance(model.settings)])
    isolated_ranks = []
    for quaternion in rng.normal(size=(ISOLATED_PARTS_PER_TRIAL * trial_count, 4)):
        true_pose = Pose(Rotation.from_quat(quaternion).as_matrix(), translation)
        image = renderer.render_images(true_pose, pinhole, 1, rng)[0]
        rankings = (
            _select_view_directions(model, _generate_candidates(recognizer, image.squeeze()), true_pose),
            class_directions[np.argsort(-_compute_count_log_posteriors(model, image))],
            rng.permutation(class_directions),
        )
        isolated_ranks.append([_compute_rank(ranking, true_pose) for ranking in rankings])
    names = ("features, alone", "counts, alone", "chance")
    return {"features, in a pile": np.array(pile_ranks), **dict(zip(names, np.transpose(isolated_ranks), strict=True))}


def write_report(output_directory: Path, ranks: dict[str, FloatArray]) -> None:
    figure, (panel,) = create_plot(1)
    rows = []
    for name, values in ranks.items():
        accuracies = [float(np.mean(values <= k)) for k in TOP_K_VALUES]
        rows.append([name, *accuracies, len(values)])
        panel.semilogx(TOP_K_VALUES, accuracies, "o-", label=name)
    panel.set_xticks(TOP_K_VALUES, map(str, TOP_K_VALUES))
    panel.set(xlabel="k", ylabel="top-k accuracy", ylim=(0, 1.02))
    write_table(output_directory / "views.csv", ["classifier", *(f"top {k}" for k in TOP_K_VALUES), "parts"], rows)
    write_plot(output_directory / "views.png", figure)


def _generate_candidates(recognizer: Recognizer, image: ImageArray) -> FloatArray:
    """Return the poses (n, 3, 4) of the centred part from view classification, in the order of their evaluation."""
    trace: dict[str, list[Pose]] = {}
    recognizer.recognize(image, demo_camera(), trace)
    part = recognizer.models[0].part
    matrices = [part.to_centered_pose(pose).matrix for pose in trace.get(VIEW_CLASSIFICATION_STAGE, [])]
    return np.reshape(matrices, (-1, 3, 4))


def _select_view_directions(model: Model, candidates: FloatArray, true_pose: Pose) -> FloatArray:
    """Return the distinct view directions (n, 3) of the candidates at the part's position, in their order."""
    rays = candidates[:, :, 3] / np.linalg.norm(candidates[:, :, 3], axis=1, keepdims=True)
    lateral_errors = np.linalg.norm(np.cross(rays, true_pose.translation), axis=1)
    is_near = lateral_errors < MAX_LATERAL_ERROR_RADII * model.viewpoint_model.radius
    directions = np.einsum("nij,ni->nj", candidates[is_near, :, :3], rays[is_near])
    is_duplicate = np.tril(directions @ directions.T > 1 - 1e-6, -1).any(axis=1)
    return np.asarray(directions[~is_duplicate])


def _compute_count_log_posteriors(model: Model, image: UInt8Array) -> FloatArray:
    """Return the logarithm of the paper's equations 1 and 2 for each class, up to a constant."""
    edge_map = detect_edges(image)
    counts = count_features(edge_map.segments, find_junctions(edge_map.edgels, edge_map.segments))
    gaussians = zip(model.statistics.count_means, model.statistics.count_covariances, strict=True)
    log_likelihoods = [multivariate_normal.logpdf(counts, mean, covariance) for mean, covariance in gaussians]
    return np.asarray(np.log(model.classes.priors) + log_likelihoods)


def _compute_rank(directions: FloatArray, true_pose: Pose) -> float:
    """Return the 1-based index of the first correct direction, or infinity."""
    true_direction = true_pose.rotation.T @ true_pose.translation / np.linalg.norm(true_pose.translation)
    correct_indices = np.flatnonzero(directions @ true_direction > np.cos(MAX_DIRECTION_ERROR_RAD))
    return float(correct_indices[0] + 1) if len(correct_indices) else np.inf
