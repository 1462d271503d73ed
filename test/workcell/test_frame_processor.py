"""The pipeline from an image message to a FrameResult, with the real recogniser."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    build_camera_info_fields,
    build_image_fields,
    compute_normalized_error,
    get_ground_truth_poses,
    get_scene,
    make_bin,
    make_pose,
    make_transforms,
    render_image,
)

from robust_perception.recognizer import Recognizer
from robust_perception.replay.types import make_message
from robust_perception.settings import Settings
from robust_perception.simulation.parts import demo_camera
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.frame_processor import FrameProcessor
from robust_perception.workcell.report import Frame
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE
from robust_perception.workcell.transforms import TransformBuffer

BASE_FROM_HOME = make_pose((0.4, -0.2, 0.9), (2.9, 0.3, 0.2))  # The frame "home" is the camera's initial pose.


def compute_wrist_pose(time_s):
    """Return home_from_wrist, which moves at 0.12 m/s from 1 s to 1.25 s and is otherwise constant."""
    return make_pose((0.12 * np.clip(time_s - 1, 0, 0.25), 0, 0))


@pytest.fixture
def transforms():
    buffer = TransformBuffer()
    buffer.add_transforms(make_transforms(0, "base", "home", BASE_FROM_HOME), static=True)
    buffer.add_transforms(make_transforms(0, "home", "bin", get_scene().camera_from_bin), static=True)
    buffer.add_transforms(make_transforms(0, "home", CAMERA_FRAME_ID, make_pose()), static=True)
    for index in range(150):
        samples = make_transforms(START_NS + index * SECOND_NS // 50, "home", "wrist", compute_wrist_pose(index / 50))
        buffer.add_transforms(samples, static=False)
    return buffer


@pytest.fixture
def make_processor(demo_model, transforms):
    def make_processor(**parameters):
        configuration = Configuration().with_values(parameters)
        return FrameProcessor(Recognizer([demo_model]), [demo_model.part], transforms, configuration)

    return make_processor


def make_frame(stamp_ns=START_NS, pixels=None, frame_id=CAMERA_FRAME_ID):
    image_fields = build_image_fields(stamp_ns, render_image() if pixels is None else pixels, frame_id)
    return Frame(make_message(IMAGE_TYPE, image_fields), make_message(CAMERA_INFO_TYPE, build_camera_info_fields()))


def get_reason_codes(result_or_detection):
    return [reason.code for reason in result_or_detection.reasons]


def compute_error_in_base(base_from_cad):
    return compute_normalized_error(base_from_cad, get_ground_truth_poses(BASE_FROM_HOME))


def test_reference_frame_poses_are_reported_in_the_target_frame(make_processor, demo_model):
    cad_from_grasp = make_pose((0.01, 0.02, 0.03), (0, 0.5, 0))
    pose_values = [*cad_from_grasp.translation, *cad_from_grasp.quaternion]
    frame_result = make_processor(target_frame="base", reference_frames=pose_values).process_frame(make_frame())
    assert frame_result.frame_id == "base"
    assert frame_result.result.greens
    for tracked in frame_result.filter_by_status("green"):
        base_from_cad = tracked.detection.pose @ cad_from_grasp.inverse()
        assert compute_error_in_base(base_from_cad) < 0.1
        assert np.linalg.norm(tracked.box_pose.translation - base_from_cad.apply(demo_model.part.centre)) < 0.01
        assert np.linalg.eigvalsh(tracked.detection.covariance).min() > 0


def test_hand_eye_uncertainty_is_added_and_can_exceed_the_tolerance(make_processor):
    def process_with_sigma(sigma_mm):
        processor = make_processor(target_frame="base", hand_eye_sigma_mm=sigma_mm, hand_eye_sigma_deg=0)
        frame_result = processor.process_frame(make_frame())
        first_tracked = min(frame_result.tracked_detections, key=lambda tracked: tracked.track_id)
        return first_tracked.detection, frame_result.result.light

    exact, _ = process_with_sigma(0)
    precise, _ = process_with_sigma(0.5)
    assert np.allclose(precise.covariance - exact.covariance, np.diag([0.0005**2] * 3 + [0] * 3), atol=1e-12)
    assert exact.light == precise.light == "green"
    assert exact.error_bound_mm < precise.error_bound_mm

    imprecise, frame_light = process_with_sigma(10)
    assert frame_light == "yellow"
    assert "hand_eye_uncertain" in get_reason_codes(imprecise)
    assert imprecise.error_bound_mm > 25
    assert imprecise.score < 0.5


def test_missing_transform_is_not_ready_at_startup_and_a_fault_afterwards(make_processor, transforms):
    processor = make_processor(target_frame="cart", stamp_delay=0)
    assert get_reason_codes(processor.process_frame(make_frame()).result) == ["not_ready", "no_transform"]
    transforms.add_transforms(make_transforms(START_NS + 1, "base", "cart", make_pose()), static=False)
    assert processor.process_frame(make_frame(START_NS + 1)).result.light == "green"
    assert get_reason_codes(processor.process_frame(make_frame(START_NS + 2)).result) == ["fault", "no_transform"]


def process_wrist_frame(processor, exposure_time_s, stamp_time_s, arrival_time_s):
    stamp_ns, arrival_ns = (START_NS + round(time_s * SECOND_NS) for time_s in (stamp_time_s, arrival_time_s))
    frame = make_frame(stamp_ns, make_bin().photograph(compute_wrist_pose(exposure_time_s)), "wrist")
    return processor.process_frame(replace(frame, arrival_ns=arrival_ns)).result


@pytest.mark.parametrize("stamp_error_s", [0.15, -0.15, -0.7])
def test_moving_camera_with_late_or_early_stamps_gives_no_false_green(make_processor, stamp_error_s):
    processor = make_processor(target_frame="base")
    lights = []
    errors = []
    for exposure_time_s in (0.92 if stamp_error_s < 0 else 0.5, 1.1, 1.15, 2.3):
        stamp_time_s = exposure_time_s + stamp_error_s
        result = process_wrist_frame(processor, exposure_time_s, stamp_time_s, exposure_time_s + 0.04)
        assert all(compute_error_in_base(detection.pose) < 0.1 for detection in result.greens)
        assert ("camera_moving" in get_reason_codes(result)) == (result.light == "yellow")
        lights.append(result.light)
        errors.append(compute_error_in_base(result.detections[0].pose))
    assert lights == ["green", "yellow", "yellow", "green"]
    assert min(errors[1:3]) > 0.1  # Without the motion covariance, these would be false greens.


def test_motion_during_the_readout_counts_with_exact_stamps(make_processor):
    global_shutter, rolling_shutter = (
        process_wrist_frame(make_processor(target_frame="base", stamp_delay=0, readout_time=seconds), 1.1, 1.1, 1.5)
        for seconds in (0, 0.08)
    )
    assert global_shutter.light == "green"
    assert rolling_shutter.light == "yellow" and "camera_moving" in get_reason_codes(rolling_shutter)


def test_transforms_that_end_before_the_arrival_give_no_green(make_processor):
    result = process_wrist_frame(make_processor(target_frame="base"), 2.9, 2.9, 3.5)
    assert result.light == "yellow" and "motion_unknown" in get_reason_codes(result)


def test_score_with_a_target_frame_is_the_product_of_its_probabilities(make_processor):
    result = make_processor(target_frame="base", hand_eye_sigma_mm=2).process_frame(make_frame()).result
    assert min(detection.figures["tolerance_probability"] for detection in result.detections) < 0.999
    for detection in result.detections:
        assert detection.score == detection.figures["identity_probability"] * detection.figures["tolerance_probability"]
        assert detection.light == "yellow" or detection.score >= 0.99


def test_transform_conflict_and_body_frame_are_faults(make_processor, transforms):
    body_from_optical = make_pose(rotation_vector=np.array([-1, 1, -1]) * 2 * np.pi / 3**1.5)
    transforms.add_transforms(make_transforms(0, CAMERA_FRAME_ID, "body", body_from_optical.inverse()), static=True)
    processor = make_processor(target_frame="base")
    result = processor.process_frame(make_frame(frame_id="body")).result
    assert get_reason_codes(result) == ["fault", "not_optical_frame"]
    transforms.add_transforms(make_transforms(0, "base", CAMERA_FRAME_ID, make_pose()), static=True)
    assert get_reason_codes(processor.process_frame(make_frame()).result) == ["fault", "transform_conflict"]


def test_rectification_rotation_gives_no_green_until_the_frame_axes_are_stated(make_processor):
    frame = make_frame()
    frame.camera_info.r = make_pose(rotation_vector=(0, 0.03, 0)).rotation.ravel()
    result = make_processor(target_frame="base").process_frame(frame).result
    assert result.light == "yellow" and "ambiguous_axes" in get_reason_codes(result)
    result = make_processor(target_frame="base", frame_axes="raw").process_frame(frame).result
    assert compute_error_in_base(result.greens[0].pose) < 0.1


def test_part_in_the_bin_is_found_while_a_part_outside_is_tracked(make_processor, demo_model):
    for instance in get_scene().truth:
        center = (get_scene().camera_from_bin.inverse() @ instance.pose).apply(demo_model.part.centre)
        box = {"bin_frame": "bin", "bin_min": list(center - 0.02), "bin_max": list(center + [0.02, 0.02, 0.25])}
        processor = make_processor(parts_wanted=1, follow=5, **box)
        for offset_ns in range(2):
            (detection,) = processor.process_frame(make_frame(START_NS + offset_ns)).result.detections
            assert compute_normalized_error(detection.pose, [instance.pose]) < 0.1


def test_foreign_object_in_the_bin_is_not_reported_as_empty(make_processor, demo_model):
    scene = make_bin()
    center = scene.truth[0].pose.apply(demo_model.part.centre)
    scene.photograph()
    scene.remove(0)
    box = {"bin_frame": "bin", "bin_min": [-0.3, -0.3, 0.1], "bin_max": [0.3, 0.3, 0.2]}  # Above the known parts.
    image = scene.photograph()
    result = make_processor(**box).process_frame(make_frame(pixels=image)).result
    assert get_reason_codes(result) == ["nothing_found", "outside_bin"]

    corners = np.array([[-40, -30], [35, -40], [10, 0], [40, 35], [-30, 30]])
    cv2.fillPoly(image, [(corners + demo_camera().project(center)).astype(np.int32)], 240)
    result = make_processor(**box).process_frame(make_frame(pixels=cv2.GaussianBlur(image, (0, 0), 0.6))).result
    assert get_reason_codes(result) == ["unrecognised_content", "outside_bin"]


def test_detections_outside_the_bin_are_not_reported(make_processor, demo_model):
    def process_with_bin(bin_min, bin_max, **parameters):
        processor = make_processor(bin_frame="bin", bin_min=list(bin_min), bin_max=list(bin_max), **parameters)
        return processor.process_frame(make_frame()).result

    greens = make_processor().process_frame(make_frame()).result.greens
    assert len(greens) > 1
    last_center = (get_scene().camera_from_bin.inverse() @ greens[-1].pose).apply(demo_model.part.centre)
    (detection,) = process_with_bin(last_center - 0.02, last_center + 0.02, parts_wanted=1).detections
    assert compute_normalized_error(detection.pose, [greens[-1].pose]) < 0.02

    result_above_parts = process_with_bin([-0.3, -0.3, 0.1], [0.3, 0.3, 0.2])
    assert get_reason_codes(result_above_parts) == ["nothing_found", "outside_bin"]

    result_outside_image = process_with_bin([0.5, 0, 0], [0.6, 0.1, 0.1])
    assert get_reason_codes(result_outside_image) == ["not_ready", "bin_out_of_view"]


def test_configuration_applies_without_modifying_the_recognizer_settings(demo_model, transforms):
    recognizer = Recognizer([demo_model])
    parameters = {"bin_frame": "bin", "bin_min": [-0.3, -0.3, -0.1], "bin_max": [0.3, 0.3, 0.2], "tolerance_mm": 0.01}
    processor = FrameProcessor(recognizer, [demo_model.part], transforms, Configuration().with_values(parameters))
    assert processor.process_frame(make_frame()).result.light == "yellow"
    assert recognizer.settings == Settings()


def test_track_ids_persist_until_a_time_reset(make_processor):
    processor = make_processor(follow=5)
    first, second, after_reset = (processor.process_frame(make_frame(START_NS + offset)) for offset in (1, 2, 1))
    first_ids, second_ids, ids_after_reset = (
        {tracked.track_id for tracked in frame_result.tracked_detections}
        for frame_result in (first, second, after_reset)
    )
    assert first_ids
    assert first_ids == second_ids
    assert first_ids.isdisjoint(ids_after_reset)
    for expected, actual in zip(first.result.detections, after_reset.result.detections, strict=True):
        assert np.array_equal(expected.pose.translation, actual.pose.translation)


def test_empty_frame_id_is_reported_and_can_be_overridden(make_processor):
    frame = make_frame(frame_id="")
    assert "no_frame_id" in get_reason_codes(make_processor().process_frame(frame).result)
    assert get_reason_codes(make_processor(target_frame="base").process_frame(frame).result) == ["fault", "no_frame_id"]
    frame_result = make_processor(frame_id=CAMERA_FRAME_ID).process_frame(frame)
    assert frame_result.frame_id == CAMERA_FRAME_ID
    assert "no_frame_id" not in get_reason_codes(frame_result.result)
