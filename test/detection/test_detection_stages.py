"""Each stage of detection against the ground truth of a simulated bin, or against an independent computation."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.detection.alignment import compute_alignment_update
from robust_perception.detection.classifiers import compute_classifier_inputs, compute_presence_log_odds
from robust_perception.detection.correspondence_search import (
    EXTRA_ROW_COUNT,
    JACOBIAN_ROW,
    WEIGHT_ROW,
    apply_pose_update,
    find_correspondences,
)
from robust_perception.detection.detector import Detector
from robust_perception.detection.model_matcher import ModelMatcher
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.preprocessing import preprocess_frame
from robust_perception.detection.stage_trace import StageTrace
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error
from robust_perception.segmentation.scanline_index import (
    NORMAL_U_ROW,
    NORMAL_V_ROW,
    OFFSET_ROW,
    U_ROW,
    V_ROW,
    make_search_lines,
)
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera

LINE_COUNT = 64
ANGLE_GATE_STEPS = 24


@pytest.fixture(scope="module")
def simulated_bin(demo_model):
    return SimulatedBin([demo_model.part], demo_camera(), DEMO_DISTANCE, 4, seed=3, layout="spread", finish="matte")


@pytest.fixture(scope="module")
def true_poses(simulated_bin, demo_model):
    """The poses (4, 3, 4) of the centred parts."""
    return np.array([demo_model.part.to_centered_pose(instance.pose).matrix for instance in simulated_bin.truth])


@pytest.fixture(scope="module")
def frame(simulated_bin, demo_model):
    return preprocess_frame(simulated_bin.photograph(), demo_camera(), [demo_model], Settings())


@pytest.fixture(scope="module")
def prepared_model(demo_model):
    return PreparedModel.from_model(demo_model)


@pytest.fixture
def matcher(prepared_model, frame):
    return ModelMatcher(0, prepared_model, frame, DetectionOptions())


@pytest.fixture
def detector(prepared_model, frame):
    return Detector([prepared_model], frame, DetectionOptions())


def compute_normalized_errors(poses, true_pose, part):
    reference = Pose.from_matrix(true_pose)
    return np.array([compute_normalized_pose_error(reference, Pose.from_matrix(p), part, Settings()) for p in poses])


def search_edges(context, pose):
    search_lines = make_search_lines(EXTRA_ROW_COUNT)
    return find_correspondences(context, pose, LINE_COUNT, ANGLE_GATE_STEPS, search_lines), search_lines


def translate_poses(poses, translation):
    return poses + np.c_[np.zeros((3, 3)), translation]


@pytest.mark.parametrize("parameter_index", range(6))
def test_jacobian_matches_finite_differences(matcher, true_poses, parameter_index):
    pose = true_poses[0].copy()
    view_index, before = search_edges(matcher.context, pose)
    apply_pose_update(matcher.context, pose, 0.01 * np.eye(6)[parameter_index])
    updated_view_index, after = search_edges(matcher.context, pose)
    displacements = (after.floats - before.floats)[[U_ROW, V_ROW], :LINE_COUNT]
    derivatives = (displacements * before.floats[[NORMAL_U_ROW, NORMAL_V_ROW], :LINE_COUNT]).sum(axis=0) / 0.01
    assert updated_view_index == view_index
    assert derivatives == pytest.approx(before.floats[JACOBIAN_ROW + parameter_index, :LINE_COUNT], abs=0.02)


def test_alignment_update_solves_weighted_normal_equations(matcher, true_poses):
    view_index, search_lines = search_edges(matcher.context, translate_poses(true_poses[0], [5e-4, 0, 0]))
    system = np.zeros((7, 6))
    compute_alignment_update(matcher.context, view_index, search_lines, LINE_COUNT, 2.0, system)
    table = search_lines.floats[:, :LINE_COUNT].astype(float)
    jacobian = table[JACOBIAN_ROW : JACOBIAN_ROW + 6].T
    weighted_transpose = jacobian.T * table[WEIGHT_ROW]
    normal_matrix = weighted_transpose @ jacobian + 0.02 * np.eye(6)
    assert system[6] == pytest.approx(np.linalg.solve(normal_matrix, weighted_transpose @ table[OFFSET_ROW]), abs=2e-3)
    view_index, search_lines = search_edges(matcher.context, translate_poses(true_poses[0], [0, 0, 0]))
    system_at_truth = np.zeros((7, 6))
    compute_alignment_update(matcher.context, view_index, search_lines, LINE_COUNT, 2.0, system_at_truth)
    assert system[6, 0] - system_at_truth[6, 0] == pytest.approx(-1, abs=0.4)


def test_first_300_candidates_cover_every_instance(matcher, frame, true_poses):
    edgel_mask = np.ones(len(frame.edge_map.edgels.pixels), bool)
    poses = matcher.generate_candidates(edgel_mask, weight_edgels_by_color=False)
    slopes = poses[:300, :2, 3] / poses[:300, 2:, 3]
    for true_pose in true_poses:
        assert np.linalg.norm(slopes - true_pose[:2, 3] / true_pose[2, 3], axis=1).min() * demo_camera().focal < 8
    rotations = poses[:, :, :3]
    assert np.allclose(rotations @ rotations.swapaxes(1, 2), np.eye(3))


def test_alignment_converges_from_perturbed_poses(matcher, true_poses, demo_model):
    rng = np.random.default_rng(0)
    converged_count = 0
    for true_pose in true_poses:
        poses = np.repeat(true_pose[None], 12, axis=0)
        poses[:, :, :3] = Rotation.from_rotvec(rng.normal(0, 0.09, (12, 3))).as_matrix() @ true_pose[:, :3]
        poses[:, :, 3] *= rng.choice([0.96, 1.04], (12, 1))
        assert compute_normalized_errors(poses, true_pose, demo_model.part).min() > 1.5
        hypotheses = matcher.align_and_prune(poses)
        errors = compute_normalized_errors(hypotheses.poses, true_pose, demo_model.part)
        converged_count += errors[hypotheses.log_odds.argmax()] < 1
    assert converged_count >= 3


def test_true_poses_score_higher_than_displaced_poses(matcher, detector, true_poses):
    instance_ids = np.zeros(len(true_poses), np.int64)
    displaced_poses = translate_poses(true_poses, [0.004, 0.004, 0])
    correct = matcher.score_poses(true_poses.copy(), detector.occlusion_map, instance_ids)
    displaced = matcher.score_poses(displaced_poses, detector.occlusion_map, instance_ids)
    assert (correct.log_odds > displaced.log_odds + 3).all()
    assert (correct.features["missed_fraction"] < displaced.features["missed_fraction"]).all()


def test_detection_reduces_unexplained_instance_count(detector):
    initial_count = detector.estimate_unexplained_instance_count()
    list(detector.run_rounds())
    assert detector.estimate_unexplained_instance_count() < 0.7 * initial_count


def test_rival_seeds_are_rotations_and_mirror_seeds_are_reflections(prepared_model, true_poses):
    assert np.linalg.det(prepared_model.rival_transforms.generate_seeds(true_poses)[..., :3]) == pytest.approx(1)
    assert np.linalg.det(prepared_model.mirror_transforms.generate_seeds(true_poses)[..., :3]) == pytest.approx(-1)


def test_trace_lists_stages_in_order_with_cad_poses(prepared_model, frame, simulated_bin):
    trace = StageTrace()
    detector = Detector([prepared_model], frame, DetectionOptions(), trace)
    next(detector.run_rounds())
    stage_poses = trace.build_stage_poses(detector.rescore_instances(), frame)
    assert list(stage_poses) == ["view classification", "matching", "deeper matching", "alignment", "verification"]
    best_translation = stage_poses["verification"][0].translation
    assert min(np.linalg.norm(best_translation - instance.pose.translation) for instance in simulated_bin.truth) < 0.003


def test_color_raises_presence_but_is_no_input_of_the_verifier(detector):
    list(detector.run_rounds())
    features = detector.rescore_instances()[0].features
    colored = features.copy()
    colored["color_contrast"] = 1
    assert (compute_presence_log_odds(colored) > compute_presence_log_odds(features)).all()
    assert np.array_equal(compute_classifier_inputs(colored), compute_classifier_inputs(features))
