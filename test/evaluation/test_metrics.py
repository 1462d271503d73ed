"""Scores and stage recall, on detections whose errors are known by construction."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception.evaluation.dataset import GroundTruthInstance, ModelInfo, Target
from robust_perception.evaluation.metrics import compute_score_table, evaluate_target
from robust_perception.evaluation.pose_error import PoseErrorMetrics
from robust_perception.evaluation.stage_recall import IMPRECISE_OUTCOME, compute_stage_recall, trace_instances
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.results import Detection, Result

CENTER = np.array([0.3, 0.0, 0.1])  # Away from the CAD origin.
AXIS = np.array([0.0, 0.6, 0.8])
CORNERS = trimesh.creation.box([0.08, 0.048, 0.036]).vertices + CENTER  # The diameter is 0.1 m.
TWOFOLD_SYMMETRIES = np.array([np.eye(4), trimesh.transformations.rotation_matrix(np.pi, [0, 0, 1], CENTER)])
TWOFOLD_METRICS = PoseErrorMetrics(CORNERS, CENTER, ModelInfo(0.1, TWOFOLD_SYMMETRIES, None, np.zeros(3)))
CONTINUOUS_METRICS = PoseErrorMetrics(CORNERS, CENTER, ModelInfo(0.1, np.eye(4)[None], AXIS, CENTER))
CAMERA = Camera.pinhole(640, 480, 800)


def make_pose(x, depth_offset=0.0, rotation_vector=(0, 0, 0)):
    """Place the part's center at (x, 0, 0.8 + depth_offset). `rotation_vector` is in the part's frame."""
    rotation = Rotation.random(random_state=0).as_matrix() @ Rotation.from_rotvec(rotation_vector).as_matrix()
    return Pose(rotation, np.array([x, 0, 0.8 + depth_offset]) - rotation @ CENTER)


def evaluate_detections(instances, *entries, scene_id=1):
    """Each entry is (light, score, pose)."""
    detections = tuple(Detection("p", light, score, pose, 1e-6 * np.eye(6), 1, 1, 1) for light, score, pose in entries)
    result = Result(detections, seconds=0.05)
    return evaluate_target(Target(scene_id, 0, 1), result, instances, TWOFOLD_METRICS, CAMERA, 0.1)


def test_score_table_matches_hand_computed_values():
    instances = [
        GroundTruthInstance(make_pose(-0.2), 1),
        GroundTruthInstance(make_pose(0), 0.9),
        GroundTruthInstance(make_pose(0.2), 0.85),
        GroundTruthInstance(make_pose(0.1, 0.2), 0.3),
    ]
    full_scene = evaluate_detections(
        instances,
        ("green", 0.995, make_pose(-0.2, 0.001)),  # a duplicate detection of the first instance
        ("green", 0.999, make_pose(-0.2, 0.002, (0, 0, np.pi))),
        ("yellow", 0.6, make_pose(0, 0.008)),
        ("yellow", 0.5, make_pose(0.2, 0.012)),
    )
    empty_scene = evaluate_detections([], ("green", 0.99, make_pose(0)), scene_id=2)
    table = compute_score_table([full_scene, empty_scene], {"full": {1}, "not evaluated": {9}})
    assert list(table) == ["full", "all"]
    assert table["all"]["wrong_count"] == [2, 3]
    expected = {
        "recall": 2 / 3,
        "green": 1 / 3,
        "pick": 1,
        "wrong": 1 / 2,
        "yellow": 1 / 2,
        "mm": 5,
        "deg": 0,
        "ms": 50,
    }
    assert {name: table["full"][name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert table["full"]["AR"] == pytest.approx((10 + 9 + 8 + 3 * 10) / 80)


def test_rotation_about_continuous_symmetry_axis_adds_no_error():
    pose = make_pose(0, 0.003, 2.1 * AXIS)

    def compute_mssd(metrics):
        return metrics.compute_surface_error(metrics.find_nearest_equivalent(make_pose(0), pose), pose)

    assert compute_mssd(CONTINUOUS_METRICS) == pytest.approx(0.03)
    assert compute_mssd(TWOFOLD_METRICS) > 0.3


@pytest.mark.parametrize("metrics", [TWOFOLD_METRICS, CONTINUOUS_METRICS])
def test_confidence_region_covers_95_percent_of_sampled_errors(metrics):
    rng = np.random.default_rng(0)
    ground_truth = make_pose(0)
    covariance_factor = 3e-4 * rng.normal(size=(6, 6))
    covariance = covariance_factor @ covariance_factor.T
    is_covered = []
    for error in rng.normal(size=(1500, 6)) @ covariance_factor.T:
        rotation = Rotation.from_rotvec(error[3:]).as_matrix() @ ground_truth.rotation
        pose = Pose(rotation, ground_truth.translation + error[:3])
        equivalent = metrics.find_nearest_equivalent(ground_truth, pose)
        is_covered.append(metrics.is_within_confidence_region(equivalent, pose, covariance))
    assert np.mean(is_covered) == pytest.approx(0.95, abs=0.017)


def test_stage_recall_names_the_stage_that_lost_each_instance():
    positions = (-0.3, -0.15, 0.0, 0.15, 0.3)
    evaluation = evaluate_detections(
        [GroundTruthInstance(make_pose(x), 1) for x in positions],
        ("green", 1, make_pose(-0.3)),
        ("yellow", 0.5, make_pose(-0.15, 0.02)),
    )
    stage_poses = {
        "coarse": [*(make_pose(x, 0.03, (0.2, 0, 0)) for x in positions[:4]), make_pose(0.3, 0, (1.5, 0, 0))],
        "fine": [make_pose(-0.3), make_pose(0.0, 0, (0, 0, np.pi))],
    }
    traces = trace_instances(evaluation, stage_poses)
    assert [trace.outcome for trace in traces] == [
        "green",
        IMPRECISE_OUTCOME,
        "lost at: final decision",
        "lost at: fine",
        "lost at: coarse",
    ]
    assert compute_stage_recall(traces, 0.1) == [("coarse", 4, 0, 1), ("fine", 2, 2, 1), ("final decision", 2, 1, 1)]
