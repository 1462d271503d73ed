import numpy as np
import pytest

from robust_perception.diagnosis.decision import add_pose_uncertainty, add_reasons, decide_status, select_reported
from robust_perception.diagnosis.systematic_errors import ErrorEstimate, LensMonitor, pool_estimates
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.results import Detection, Reason
from robust_perception.settings import Settings
from robust_perception.simulation.parts import demo_part

REASON = Reason("poor_fit", "The edges are displaced.")


def make_green(identity_probability=0.999, margin=12.0):
    figures = {"identity_probability": identity_probability, "tolerance_probability": 1.0, "margin": margin}
    pose = Pose(np.eye(3), np.array([0.0, 0.0, 0.5]))
    return Detection("part", "green", identity_probability, pose, 1e-8 * np.eye(6), 0.5, 0.1, 1.0, figures=figures)


@pytest.mark.parametrize(
    ("identity_probability", "tolerance_probability", "reasons", "expected_light"),
    [
        (0.999, 0.995, [], "green"),
        (0.994, 0.994, [], "yellow"),
        (0.98, 1.0, [], "yellow"),
        (1.0, 1.0, [REASON], "yellow"),
    ],
)
def test_green_needs_the_product_and_no_reason(identity_probability, tolerance_probability, reasons, expected_light):
    score, light = decide_status(identity_probability, tolerance_probability, reasons)
    assert score == identity_probability * tolerance_probability
    assert light == expected_light


@pytest.mark.parametrize(
    ("probabilities_and_margins", "expected_indices"),
    [
        ([(0.9, 12), (0.4, 12), (0.4, 0), (0.3, 0)], [0, 2]),
        ([(0.2, 12), (0.3, 12)], [1]),
        ([(0.05, 12)], []),
        ([], []),
    ],
)
def test_an_improbable_pose_is_reported_only_as_the_best_of_its_frame(probabilities_and_margins, expected_indices):
    detections = [make_green(*values) for values in probabilities_and_margins]
    assert select_reported(detections) == [detections[index] for index in expected_indices]


def test_an_added_reason_makes_yellow_and_keeps_the_score():
    detection = add_reasons(make_green(), [REASON, REASON])
    assert (detection.light, detection.score, detection.reasons) == ("yellow", 0.999, (REASON,))


def test_no_added_uncertainty_leaves_a_green_under_the_confidence():
    lights = set()
    for sigma_mm in np.arange(0.5, 4, 0.1):
        covariances = {"hand_eye_uncertain": np.diag([(sigma_mm / 1000) ** 2] * 3 + [0] * 3)}
        detection = add_pose_uncertainty(make_green(0.993), demo_part(), Settings(), covariances)
        assert detection.score == pytest.approx(0.993 * detection.figures["tolerance_probability"])
        assert (detection.light == "green") == (detection.score >= 0.99)
        assert [reason.code for reason in detection.reasons] == ["hand_eye_uncertain"] * (detection.light == "yellow")
        lights.add(detection.light)
    assert lights == {"green", "yellow"}


def test_pooling_finds_what_no_single_part_shows_despite_an_outlier():
    values = np.random.default_rng(0).normal(-0.25, 0.15, 16)
    estimates = [ErrorEstimate(value, 0.15) for value in values]
    pooled = pool_estimates([*estimates, ErrorEstimate(5.0, 0.15)])
    assert not any(estimate.is_significant for estimate in estimates)
    assert pooled.is_significant
    assert pooled.value == pytest.approx(values.mean(), abs=0.03)


def test_a_lens_finding_lasts_while_the_calibration_is_the_same():
    monitor = LensMonitor()
    camera = Camera.pinhole(640, 480, 900.0)
    assert monitor.update_distortion(camera, [ErrorEstimate(0.05, 0.1)]) is None
    assert monitor.update_distortion(camera, [ErrorEstimate(-0.25, 0.02)]).value == pytest.approx(-0.25)
    assert monitor.update_distortion(camera, [ErrorEstimate(0.0, 0.5)]).value == pytest.approx(-0.25)
    assert monitor.update_distortion(Camera.pinhole(640, 480, 901.0), []) is None
    assert monitor.update_distortion(camera, [ErrorEstimate(0.0, 0.01)]) is None
