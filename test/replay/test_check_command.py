import re

import numpy as np
import pytest
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    build_image_fields,
    build_tf_fields,
    make_bin,
    make_camera_entries,
    make_pose,
    render_empty_image,
    render_image,
    write_bag,
)

from robust_perception.calibration.repeatability import PoseMeasurement, analyze_repeatability
from robust_perception.cli.main import main
from robust_perception.geometry.pose import Pose
from robust_perception.replay.calibration_check import format_report, recommend_settings
from robust_perception.simulation.parts import demo_part
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.topics import IMAGE_TYPE, TF_MESSAGE_TYPE

MEASUREMENT_SIGMAS = np.array([1e-4, 1e-4, 5e-4, 2e-3, 2e-3, 2e-3])  # Metres, then radians.


def simulate_measurements(depth_scale=1.0, robot_sigma_m=0.0):
    """Return 6 noisy measurements at each of 60 random robot poses."""
    rng = np.random.default_rng(0)
    fixed_from_center = make_pose((0, 0, 0.5), (1, 0, 0))
    measurements = []
    for _ in range(60):
        fixed_from_camera = make_pose(rng.uniform(-0.1, 0.1, 3), rng.uniform(-0.2, 0.2, 3))
        camera_from_center = fixed_from_camera.inverse() @ fixed_from_center
        reported_camera_pose = make_pose(rng.normal(0, robot_sigma_m, 3)) @ fixed_from_camera
        for noise in rng.normal(0, MEASUREMENT_SIGMAS, (6, 6)):
            rotation = make_pose(rotation_vector=noise[3:]).rotation @ camera_from_center.rotation
            measured_pose = Pose(rotation, depth_scale * camera_from_center.translation + noise[:3])
            measurements.append(PoseMeasurement(measured_pose, np.diag(MEASUREMENT_SIGMAS**2), reported_camera_pose))
    return measurements


def test_unbiased_measurements_leave_the_settings_unchanged():
    report = analyze_repeatability(simulate_measurements(), demo_part())
    assert len(report.robot_pose_means) == 60
    assert np.allclose(np.sqrt(report.scatter_variances), MEASUREMENT_SIGMAS, rtol=0.15)
    assert recommend_settings(report, Configuration()) == {
        "size_sigma": 0.001,
        "hand_eye_sigma_mm": 0.5,
        "hand_eye_sigma_deg": 0.05,
    }
    assert "exceeds" not in format_report(report, Configuration())


def test_depth_scale_and_robot_position_errors_are_recovered():
    report = analyze_repeatability(simulate_measurements(depth_scale=1.03, robot_sigma_m=0.002), demo_part())
    assert abs(report.depth_scale.value - 1.03) < 3 * report.depth_scale.sigma < 0.01
    settings = recommend_settings(report, Configuration())
    assert settings["size_sigma"] == pytest.approx(0.03, abs=0.01)
    assert settings["hand_eye_sigma_mm"] == pytest.approx(2, rel=0.25)
    assert "The bias exceeds the claim" in format_report(report, Configuration())


def test_check_command_measures_the_depth_scale_from_images(demo_model_path, tmp_path, capsys):
    """TF reports the camera's translations divided by 1.03, which is equivalent to a depth scale of 1.03."""
    translations = [(0, 0, 0), (0.03, 0, 0.01), (-0.03, 0.02, 0), (0, -0.03, -0.01), (0.01, 0.03, 0)]
    scene = make_bin()
    entries = make_camera_entries([])
    for index, translation in enumerate(translations):
        start_ns = START_NS + 2 * index * SECOND_NS
        reported_pose = make_pose(np.array(translation) / 1.03)
        for stamp_ns in (start_ns, start_ns + SECOND_NS):
            fields = build_tf_fields(stamp_ns, "base", CAMERA_FRAME_ID, reported_pose)
            entries.append(("/tf", TF_MESSAGE_TYPE, stamp_ns, fields))
        for stamp_ns in (start_ns + 6 * SECOND_NS // 10, start_ns + 7 * SECOND_NS // 10):
            fields = build_image_fields(stamp_ns, scene.photograph(make_pose(translation)))
            entries.append(("/camera/image_raw", IMAGE_TYPE, stamp_ns, fields))
    assert main(["check", str(write_bag(tmp_path / "bag", entries)), "--model", str(demo_model_path)]) == 0
    stdout = capsys.readouterr().out
    assert "Robot poses: 5." in stdout
    assert "The scatter agrees" in stdout
    assert float(re.search(r"Depth scale: (\S+)", stdout)[1]) == pytest.approx(1.03, abs=0.01)
    assert float(re.search(r"size_sigma: (\S+)", stdout)[1]) == pytest.approx(0.03, abs=0.01)


def test_check_command_without_tf_asks_for_more_robot_poses(demo_model_path, tmp_path, capsys):
    bag_path = write_bag(tmp_path / "bag", make_camera_entries([render_image()] * 2))
    assert main(["check", str(bag_path), "--model", str(demo_model_path)]) == 0
    assert "need 3 or more robot poses" in capsys.readouterr().out


def test_check_command_fails_without_a_green_pose(demo_model_path, tmp_path, capsys):
    bag_path = write_bag(tmp_path / "bag", make_camera_entries([render_empty_image()]))
    assert main(["check", str(bag_path), "--model", str(demo_model_path)]) == 2
    assert "no green pose" in capsys.readouterr().err
