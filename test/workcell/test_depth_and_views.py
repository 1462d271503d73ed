"""FrameProcessor with depth, several cameras, gathered views and a gripper."""

from dataclasses import replace

import numpy as np
import pytest
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    build_camera_info_fields,
    build_image_fields,
    build_point_cloud_fields,
    compute_normalized_error,
    get_ground_truth_poses,
    get_scene,
    make_bin,
    make_orbit_pose,
    make_pose,
    make_transforms,
    parse_pose,
    render_empty_image,
)

from robust_perception.grasping.bin import save_bin
from robust_perception.recognizer import Recognizer
from robust_perception.replay.types import make_message
from robust_perception.simulation.parts import DEMO_GRIPPER, demo_camera
from robust_perception.workcell import messages
from robust_perception.workcell.collision_objects import ADD_OPERATION, REMOVE_OPERATION, CollisionObjectBuilder
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.frame_processor import FrameProcessor
from robust_perception.workcell.markers import build_markers
from robust_perception.workcell.report import DepthFrame, Frame, FrameSet
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, POINT_CLOUD_TYPE, make_result_topics
from robust_perception.workcell.transforms import TransformBuffer

BASE_FROM_HOME = make_pose((0.4, -0.2, 0.9), (2.9, 0.3, 0.2))
CAMERA_POSES = {  # In the frame of the first camera.
    CAMERA_FRAME_ID: make_pose(),
    "depth_optical": make_pose((0.03, 0, 0), (0, 0.02, 0)),
    "side_optical": make_orbit_pose(0.35),
}


@pytest.fixture
def transforms():
    buffer = TransformBuffer()
    for frame_id, pose in CAMERA_POSES.items():
        buffer.add_transforms(make_transforms(0, "base", frame_id, BASE_FROM_HOME @ pose), static=True)
    return buffer


@pytest.fixture
def make_processor(demo_model, transforms):
    def make_processor(**parameters):
        configuration = Configuration().with_values({"target_frame": "base", **parameters})
        return FrameProcessor(Recognizer([demo_model]), [demo_model.part], transforms, configuration)

    return make_processor


def make_frame(frame_id=CAMERA_FRAME_ID, stamp_ns=START_NS, pixels=None, **fields):
    pixels = make_bin().photograph(CAMERA_POSES[frame_id]) if pixels is None else pixels
    image = make_message(IMAGE_TYPE, build_image_fields(stamp_ns, pixels, frame_id))
    return Frame(image, make_message(CAMERA_INFO_TYPE, build_camera_info_fields()), name=frame_id, **fields)


def make_depth(frame_id, scale=1.0):
    fields = messages.build_depth_image(START_NS, frame_id, scale * make_bin().measure_depth(CAMERA_POSES[frame_id]))
    return DepthFrame(make_message(IMAGE_TYPE, fields), make_message(CAMERA_INFO_TYPE, build_camera_info_fields()))


def make_point_cloud(frame_id):
    fields = build_point_cloud_fields(START_NS, make_bin().measure_depth(CAMERA_POSES[frame_id]), frame_id)
    return DepthFrame(make_message(POINT_CLOUD_TYPE, fields))


def get_reason_codes(frame_result):
    return [reason.code for reason in frame_result.result.reasons]


def assert_greens_are_correct(frame_result, target_from_home=BASE_FROM_HOME):
    assert frame_result.result.greens, frame_result.result.reasons
    for detection in frame_result.result.greens:
        assert compute_normalized_error(detection.pose, get_ground_truth_poses(target_from_home)) < 0.1


@pytest.mark.parametrize("make_input", [make_depth, make_point_cloud])
@pytest.mark.parametrize("frame_id", [CAMERA_FRAME_ID, "depth_optical"])
def test_depth_is_registered_to_the_image(make_processor, make_input, frame_id):
    frame_result = make_processor().process_frame(make_frame(depth=make_input(frame_id)))
    assert_greens_are_correct(frame_result)
    registered = frame_result.camera_result.depth
    expected = make_bin().measure_depth()
    is_valid = (registered > 0) & (expected > 0)
    assert is_valid.mean() > 0.7
    assert np.percentile(np.abs(registered - expected)[is_valid], 90) < 0.003


def test_depth_factor_corrects_the_depth(make_processor):
    frame = make_frame(depth=make_depth("depth_optical", scale=1.1))
    assert not make_processor().process_frame(frame).result.greens
    assert_greens_are_correct(make_processor(depth_factors=[1 / 1.1]).process_frame(frame))


def test_focal_factor_corrects_the_calibration(make_processor):
    camera = demo_camera()
    fields = build_camera_info_fields(replace(camera, fx=camera.fx / 1.05, fy=camera.fy / 1.05))
    camera_info = make_message(CAMERA_INFO_TYPE, fields)
    depth = replace(make_depth(CAMERA_FRAME_ID), camera_info=camera_info)
    frame = replace(make_frame(depth=depth), camera_info=camera_info)
    assert not make_processor().process_frame(frame).result.greens
    assert_greens_are_correct(make_processor(focal_factors=[1.05]).process_frame(frame))


def test_binning_that_is_applied_twice_is_named(make_processor):
    frame = make_frame()
    frame.camera_info.binning_x = frame.camera_info.binning_y = 2
    frame_result = make_processor().process_frame(frame)
    assert get_reason_codes(frame_result) == ["fault", "bad_calibration"]
    assert "Set binning_x and binning_y to 0" in frame_result.result.reasons[1].message


def test_unusable_depth_is_named_and_the_image_is_not_searched_alone(make_processor):
    processor = make_processor()
    unconnected, uncalibrated, truncated = (make_depth("depth_optical") for _ in range(3))
    unconnected.message.header.frame_id = "unknown"
    truncated.message.data = truncated.message.data[:100]
    depths = (unconnected, replace(uncalibrated, camera_info=None), truncated)
    assert [get_reason_codes(processor.process_frame(make_frame(depth=depth))) for depth in depths] == [
        ["not_ready", "no_transform"],
        ["not_ready", "no_calibration"],
        ["fault", "bad_depth"],
    ]


def test_depth_without_an_image_gives_poses_and_every_message(make_processor):
    depth = make_depth(CAMERA_FRAME_ID)
    processor = make_processor()
    frame_result = processor.process_frame(Frame(None, depth.camera_info, depth=depth))
    best_pose = frame_result.result.detections[0].pose
    assert compute_normalized_error(best_pose, get_ground_truth_poses(BASE_FROM_HOME)) < 0.1
    fields = {topic.name: topic.build_message(frame_result) for topic in make_result_topics(processor.parts)}
    assert (fields["~/overlay"]["width"], fields["~/overlay"]["height"]) == (640, 480)


@pytest.mark.parametrize("target_frame, target_from_home", [("base", BASE_FROM_HOME), ("", make_pose())])
def test_two_cameras_are_fused(make_processor, target_frame, target_from_home):
    frame_set = FrameSet((make_frame(), make_frame("side_optical", camera_index=1)))
    frame_result = make_processor(target_frame=target_frame).process_frame_set(frame_set)
    assert (frame_result.view_count, len(frame_result.result.detections)) == (2, 3)
    assert frame_result.frame_id == (target_frame or CAMERA_FRAME_ID)
    assert_greens_are_correct(frame_result, target_from_home)


def test_unavailable_camera_is_named_and_prevents_an_empty_result(make_processor):
    processor = make_processor()
    uncalibrated = replace(make_frame(), camera_info=None)
    frame_result = processor.process_frame_set(FrameSet((uncalibrated, make_frame("side_optical", camera_index=1))))
    assert_greens_are_correct(frame_result)
    assert frame_result.result.reasons[-1].message.startswith(f"{CAMERA_FRAME_ID} is not used. No CameraInfo")

    frame_result = processor.process_frame_set(FrameSet((make_frame(pixels=render_empty_image()),), ("/side/image",)))
    assert get_reason_codes(frame_result) == ["fault", "camera_unavailable"]


def test_gathered_views_are_fused_until_a_frame_replaces_them(make_processor):
    processor = make_processor(hand_eye_sigma_mm=1)
    stamps_ns = iter(range(START_NS, START_NS + 10 * SECOND_NS, SECOND_NS))

    def process(frame_id, gather_views, keep_views=True):
        processor.configuration = processor.configuration.with_values({"gather_views": gather_views})
        return processor.process_frame_set(FrameSet((make_frame(frame_id, next(stamps_ns)),)), keep_views=keep_views)

    process(CAMERA_FRAME_ID, False)
    assert process("depth_optical", False, keep_views=False).view_count == 1
    fused = process("side_optical", True)
    assert fused.view_count == 2
    assert_greens_are_correct(fused)
    for detection in fused.result.detections:  # One camera's hand-eye error does not average out.
        assert np.linalg.eigvalsh(detection.covariance[:3, :3]).min() > 0.95 * 0.001**2
    assert process("side_optical", True).view_count == 2  # The same pose again is no further view.
    assert process(CAMERA_FRAME_ID, False).view_count == 1


def test_next_view_is_in_the_target_frame_and_within_the_limits(make_processor, demo_model):
    limits = {"next_view_tilt_deg": 20, "next_view_distance_min": 0.6}
    frame_result = make_processor(tolerance_mm=0.05, **limits).process_frame(make_frame())
    next_view = frame_result.result.next_view
    centers = [pose.apply(demo_model.part.centre) for pose in get_ground_truth_poses(BASE_FROM_HOME)]
    assert next_view.inverse().apply(np.mean(centers, axis=0)) == pytest.approx([0, 0, 0.6], abs=0.03)
    assert 5 < np.degrees(np.arccos(next_view.rotation[:, 2] @ BASE_FROM_HOME.rotation[:, 2])) < 20.01
    assert messages.build_next_view(frame_result)["header"]["frame_id"] == "base"


def test_grasps_are_in_the_target_frame_with_their_detection(make_processor, demo_model, tmp_path):
    save_bin(get_scene().geometry.transform(BASE_FROM_HOME), tmp_path / "bin.yaml")
    processor = make_processor(gripper=str(DEMO_GRIPPER), bin=str(tmp_path / "bin.yaml"))
    frame_result = processor.process_frame(make_frame(depth=make_depth(CAMERA_FRAME_ID)))
    assert frame_result.result.greens[0].grasps
    up_direction = frame_result.bin.world_from_bin.rotation[:, 2]
    for detection in frame_result.result.greens:
        for grasp in detection.grasps:
            offset = grasp.pose.translation - detection.pose.apply(demo_model.part.centre)
            assert np.linalg.norm(offset) < demo_model.part.diameter / 2
            assert grasp.pose.rotation[:, 2] @ up_direction < -0.7
    grasp_count = sum(len(detection["grasps"]) for detection in frame_result.to_json()["detections"][:1])
    assert len(messages.build_grasp_array(frame_result)["poses"]) >= grasp_count > 0
    assert {"bin", "gripper"} <= {marker.get("ns") for marker in build_markers(frame_result)["markers"]}

    processor.configuration = processor.configuration.with_values({"gripper": ""})
    assert "grasps" not in processor.process_frame(make_frame()).to_json()["detections"][0]


def test_collision_objects_follow_the_parts(make_processor, demo_model, tmp_path):
    save_bin(get_scene().geometry.transform(BASE_FROM_HOME), tmp_path / "bin.yaml")
    processor = make_processor(bin=str(tmp_path / "bin.yaml"), reference_frames=[0.01, 0.02, 0.03, 0, 0.6, 0, 0.8])
    builder = CollisionObjectBuilder("recognizer", make_message)

    def build_objects(frame):
        return builder.build_objects(processor.process_frame(frame), processor.reference_frames)

    *part_objects, bin_object = build_objects(make_frame())
    assert (len(part_objects), len(bin_object["primitives"])) == (3, 5)
    part = demo_model.part
    true_points = np.vstack(
        [pose.apply(part.vertices + part.centre) for pose in get_ground_truth_poses(BASE_FROM_HOME)]
    )
    green_object = part_objects[0]  # A yellow's pose may be wrong.
    pose = parse_pose(make_message("geometry_msgs/msg/Pose", green_object["pose"]))
    points = pose.apply(np.array([[point.x, point.y, point.z] for point in green_object["meshes"][0].vertices]))
    assert np.linalg.norm(points[:, None] - true_points, axis=2).min(axis=1).max() < 0.005

    assert build_objects(replace(make_frame(), camera_info=None)) == []
    operations = {item["id"]: item["operation"] for item in build_objects(make_frame(pixels=render_empty_image()))}
    assert operations == {item["id"]: REMOVE_OPERATION for item in part_objects} | {"recognizer/bin": ADD_OPERATION}
