import shlex
from dataclasses import replace

import numpy as np
import pytest
import yaml
from workcell_fixtures import (
    CAMERA_FRAME_ID,
    SECOND_NS,
    START_NS,
    build_camera_info_fields,
    build_image_fields,
    build_tf_fields,
    get_scene,
    make_bin,
    make_camera_entries,
    make_pose,
    write_bag,
)

from robust_perception.cli.main import main
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error
from robust_perception.io.calibration import load_camera
from robust_perception.rendering.surface import make_render_mesh, merge_meshes, render_inverse_depth
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part
from robust_perception.simulation.robot_poses import sample_camera_poses
from robust_perception.workcell import messages
from robust_perception.workcell.configuration import Configuration, read_parameters
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, TF_MESSAGE_TYPE

DEPTH_SCALE = 1.02
FLANGE_FROM_LINK = make_pose((0.06, -0.03, 0.1), (0.3, -1.2, 2.0))
LINK_FROM_OPTICAL = make_pose((0, 0.015, 0), (-1.2092, 1.2092, -1.2092))


def render_exact_depth(camera_pose):
    """Render the parts directly: the simulated sensor widens surfaces, which biases its depth by 0.1%."""
    part = demo_part()
    camera = demo_camera()
    poses = [part.to_centered_pose(instance.pose) for instance in get_scene().truth]
    mesh = merge_meshes([make_render_mesh(part.vertices, part.faces)] * len(poses), poses, 1)
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    inverse_depth, _ = render_inverse_depth(mesh, camera_pose.inverse(), pinhole)
    return 1 / np.where(inverse_depth > 0, inverse_depth, np.float32(np.inf))


def make_calibration_entries():
    """A wrist camera that TF does not connect to the robot, with a focal length that is 1% too long."""
    camera = replace(demo_camera(), fx=1.01 * demo_camera().fx, fy=1.01 * demo_camera().fy)
    entries = [
        ("/camera/camera_info", CAMERA_INFO_TYPE, START_NS, build_camera_info_fields(camera)),
        ("/depth/camera_info", CAMERA_INFO_TYPE, START_NS, build_camera_info_fields(camera)),
        ("/tf_static", TF_MESSAGE_TYPE, START_NS, build_tf_fields(0, "link", CAMERA_FRAME_ID, LINK_FROM_OPTICAL)),
    ]
    target = get_scene().camera_from_bin.translation
    for index, camera_pose in enumerate(sample_camera_poses(target, DEMO_DISTANCE, 10, np.random.default_rng(0))):
        start_ns = START_NS + 2 * index * SECOND_NS
        base_from_flange = camera_pose @ (FLANGE_FROM_LINK @ LINK_FROM_OPTICAL).inverse()
        for stamp_ns in (start_ns, start_ns + SECOND_NS):
            fields = build_tf_fields(stamp_ns, "base", "tool0", base_from_flange)
            entries.append(("/tf", TF_MESSAGE_TYPE, stamp_ns, fields))
        depth = DEPTH_SCALE * render_exact_depth(camera_pose)
        image = make_bin().photograph(camera_pose)
        for stamp_ns in (start_ns + 6 * SECOND_NS // 10, start_ns + 15 * SECOND_NS // 10):  # Stopped, then moving.
            entries.append(("/camera/image_raw", IMAGE_TYPE, stamp_ns, build_image_fields(stamp_ns, image)))
            depth_fields = messages.build_depth_image(stamp_ns, CAMERA_FRAME_ID, depth)
            entries.append(("/depth/image", IMAGE_TYPE, stamp_ns, depth_fields))
    return entries


def test_written_files_hold_the_hand_eye_transform_focal_length_and_depth_scale(demo_model_path, tmp_path, capsys):
    bag_path = write_bag(tmp_path / "bag", make_calibration_entries())
    output_directory = tmp_path / "output"
    options = ["--model", str(demo_model_path), "--depth-topic", "/depth/image", "--out", str(output_directory)]
    assert main(["calibrate", str(bag_path), *options]) == 0
    assert "standard deviation" in capsys.readouterr().out

    (entry,) = yaml.safe_load((output_directory / "transforms.launch.yaml").read_text())["launch"]
    words = shlex.split(entry["node"]["args"])
    options = dict(zip(words[::2], words[1::2], strict=True))
    assert (options["--frame-id"], options["--child-frame-id"]) == ("tool0", "link")
    values = [float(options[f"--{name}"]) for name in ("x", "y", "z", "qx", "qy", "qz", "qw")]
    error = compute_pose_error(FLANGE_FROM_LINK, Pose.from_quaternion(values[:3], values[3:]))
    assert np.linalg.norm(error[:3]) < 0.002
    assert np.degrees(np.linalg.norm(error[3:])) < 0.15

    assert load_camera(output_directory / "camera_1.yaml").fx == pytest.approx(demo_camera().fx, rel=0.003)
    configuration = Configuration().with_values(read_parameters(output_directory / "parameters.yaml"))
    assert configuration.cell.target_frame == "base"
    assert configuration.cell.focal_factors == pytest.approx((1 / 1.01,), abs=0.003)
    assert configuration.cell.depth_factors == pytest.approx((1 / DEPTH_SCALE,), abs=0.002)


def test_missing_flange_frame_is_reported_with_the_available_frames(demo_model_path, tmp_path, capsys):
    entries = make_camera_entries([np.zeros((4, 6), np.uint8)])
    entries.append(("/tf", TF_MESSAGE_TYPE, START_NS, build_tf_fields(START_NS, "base", "hand", make_pose())))
    assert main(["calibrate", str(write_bag(tmp_path / "bag", entries)), "--model", str(demo_model_path)]) == 2
    assert "Its frames: base, hand. Give --flange-frame" in capsys.readouterr().err
