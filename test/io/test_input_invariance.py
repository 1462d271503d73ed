"""End to end: a scene gives the same poses and no false green in every image encoding and camera model."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from image_messages import ENCODINGS, make_image_message

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.io.calibration import convert_camera_info
from robust_perception.io.images import decode_compressed, decode_image
from robust_perception.recognizer import Recognizer
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

CAMERA = demo_camera()
PRECISE_ERROR_DIAMETERS = 0.025  # The default tolerance is 0.1.
MAX_MATCH_ERROR_DIAMETERS = 0.3


def make_bin(camera, **options):
    return SimulatedBin([demo_part()], camera, DEMO_DISTANCE, 3, seed=4, layout="spread", finish="matte", **options)


def compute_error_diameters(pose, ground_truth):
    """Return the maximum displacement of a point of the part."""
    part = demo_part()
    points = part.hull + part.centre
    return np.linalg.norm(pose.apply(points) - ground_truth.apply(points), axis=1).max() / part.diameter


def assert_poses_found(result, poses, max_miss_count=0):
    """Each part is detected, at least one precisely, and each green is correct. Frontal views may be imprecise."""
    errors = [
        min((compute_error_diameters(detection.pose, pose) for detection in result.detections), default=np.inf)
        for pose in poses
    ]
    assert (
        min(errors) < PRECISE_ERROR_DIAMETERS
        and sum(error > MAX_MATCH_ERROR_DIAMETERS for error in errors) <= max_miss_count
    )
    for detection in result.greens:
        assert min(compute_error_diameters(detection.pose, pose) for pose in poses) < 0.1


@pytest.fixture(scope="module")
def recognize(demo_model):
    return Recognizer([demo_model]).recognize


@pytest.fixture(scope="module")
def scene():
    simulated = make_bin(CAMERA, colour=True)
    return SimpleNamespace(image=simulated.photograph(), poses=[part.pose for part in simulated.truth])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_poses_are_found_in_every_encoding(recognize, scene, encoding):
    message = make_image_message(scene.image, encoding, padding=22, big_endian=encoding.startswith("mono"))
    assert_poses_found(recognize(decode_image(message), CAMERA), scene.poses)


@pytest.mark.parametrize("extension", [".jpg", ".png"])
def test_poses_are_found_in_compressed_images(recognize, scene, extension):
    message = SimpleNamespace(format=extension[1:], data=cv2.imencode(extension, scene.image)[1])
    assert_poses_found(recognize(decode_compressed(message), CAMERA), scene.poses)


def test_poses_are_found_with_odd_image_dimensions(recognize, scene):
    image = np.pad(scene.image[:479], ((0, 0), (0, 1), (0, 0)), "edge")
    assert_poses_found(recognize(image, replace(CAMERA, width=641, height=479)), scene.poses)


def test_poses_are_found_in_an_isoluminant_image(recognize, scene):
    intensity = cv2.cvtColor(scene.image, cv2.COLOR_BGR2GRAY)[:, :, None] / 255
    image = np.rint(intensity * [0, 20, 230] + (1 - intensity) * [255, 88, 0]).astype(np.uint8)
    assert np.ptp(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)) <= 2
    assert_poses_found(recognize(image, CAMERA), scene.poses)


def test_rotating_the_image_rotates_the_poses(recognize, scene):
    rotated_from_camera = Pose(np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]]), np.zeros(3))
    result = recognize(np.rot90(scene.image), Camera.pinhole(CAMERA.height, CAMERA.width, CAMERA.focal))
    assert_poses_found(result, [rotated_from_camera @ pose for pose in scene.poses])


@pytest.mark.parametrize(
    ("lens", "coefficients"),
    [
        ("plumb_bob", [-0.3, 0.1, 0.002, -0.001]),
        ("rational_polynomial", [0.5, -0.2, 0.001, 0.002, 0.05, 0.9, -0.1, 0.04]),
        ("equidistant", [-0.05, 0.02, -0.01, 0.003]),
    ],
)
def test_poses_are_found_in_the_corner_of_a_distorted_image(recognize, scene, lens, coefficients):
    """The camera is rotated away from the scene, and OpenCV computes the ray of each pixel."""
    matrix = np.array([[900.0, 0, 700], [0, 890, 520], [0, 0, 1]])
    rotation = cv2.Rodrigues(np.array([-0.25, 0.36, 0]))[0]
    undistort = cv2.fisheye.undistortPoints if lens == "equidistant" else cv2.undistortPoints
    pixels = np.indices((1400, 1040), np.float32).T.reshape(-1, 1, 2)
    sources = undistort(pixels, matrix, np.array(coefficients), R=rotation.T, P=CAMERA.matrix).reshape(1040, 1400, 2)
    image = cv2.remap(scene.image, sources, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    result = recognize(image, Camera.from_matrix(1400, 1040, matrix, coefficients, lens))
    assert_poses_found(result, [Pose(rotation, np.zeros(3)) @ pose for pose in scene.poses])


def make_camera_info(width, height, matrix, binning=0, roi=(0, 0, 0, 0), **fields):
    roi = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    sizes = {"width": width, "height": height, "binning_x": binning, "binning_y": binning, "roi": roi}
    return SimpleNamespace(**{"k": matrix.ravel(), "d": [], "distortion_model": "plumb_bob", **sizes, **fields})


def test_raw_and_rectified_images_give_the_same_poses_in_their_own_axes(recognize):
    matrix = CAMERA.matrix
    distortion = np.array([-0.3, 0.1, 0, 0, 0])
    projection = np.array([[780.0, 0, 315, 0], [0, 780, 243, 0], [0, 0, 1, 0]])
    rotation = cv2.Rodrigues(np.array([0.01, -0.02, 0.03]))[0]
    info = make_camera_info(640, 480, matrix, d=distortion, p=projection.ravel(), r=rotation.ravel())
    simulated = make_bin(convert_camera_info(info))
    raw = simulated.photograph()
    poses = [part.pose for part in simulated.truth]
    maps = cv2.initUndistortRectifyMap(matrix, distortion, rotation, projection[:, :3], (640, 480), cv2.CV_32FC1)
    assert_poses_found(recognize(raw, convert_camera_info(info)), poses)
    result = recognize(cv2.remap(raw, *maps, cv2.INTER_LINEAR), convert_camera_info(info, rectified=True))
    assert_poses_found(result, [Pose(rotation, np.zeros(3)) @ pose for pose in poses])


def test_poses_are_found_with_a_longer_focal_length_binning_and_roi(recognize):
    sensor = Camera.pinhole(1280, 960, 2 * CAMERA.focal)
    simulated = make_bin(sensor)
    full = simulated.photograph()
    poses = [part.pose for part in simulated.truth]
    assert_poses_found(recognize(full, sensor), poses)
    binned = cv2.resize(full[20:940, 50:1250], (600, 460), interpolation=cv2.INTER_AREA)
    info = make_camera_info(1280, 960, sensor.matrix, 2, (50, 20, 1200, 920))
    assert_poses_found(recognize(binned, convert_camera_info(info)), poses)


def test_shorter_focal_length_works_or_is_rejected(recognize, scene):
    small = cv2.resize(scene.image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert_poses_found(recognize(small, CAMERA.crop(0, 0, 640, 480, (2, 2))), scene.poses, max_miss_count=1)
    result = recognize(scene.image, Camera.pinhole(640, 480, 90))
    assert result.light == "red" and "pixels wide" in " ".join(reason.message for reason in result.reasons)


def test_distant_cad_origin_transforms_the_pose_and_its_covariance(demo_model, recognize, scene):
    part = demo_model.part
    offset = np.array([0.3, -0.4, 0.0])
    offset_part = Part.from_mesh(part.name, part.vertices + part.centre + offset, part.faces)
    # The centred mesh is identical, so the trained model applies to both parts.
    assert (offset_part.faces == part.faces).all() and np.allclose(offset_part.vertices, part.vertices, atol=1e-12)
    expected = recognize(scene.image, CAMERA).detections[0]
    detection = Recognizer([replace(demo_model, part=offset_part)]).recognize(scene.image, CAMERA).detections[0]
    assert compute_error_diameters(detection.pose @ Pose(np.eye(3), offset), expected.pose) < 1e-4
    covariance = translate_covariance(detection.covariance, detection.pose.rotation @ offset)
    assert np.allclose(np.diag(covariance), np.diag(expected.covariance), rtol=0.02)
    assert np.trace(detection.covariance[:3, :3]) > np.trace(expected.covariance[:3, :3])


@pytest.mark.parametrize(
    ("degrade", "expected_text"),
    [
        (lambda image: 0 * image, "dark"),
        (lambda image: 0 * image + 255, "saturat"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 12), "blur"),
        (lambda image: image[:1, :1], "1x1"),
        (lambda image: image[::2, ::2], "320x240, but the calibration is for 640x480"),
        (lambda image: image[:, :, 0].astype(np.float32), "depth"),
    ],
)
def test_unusable_frame_is_red_with_its_reason_and_the_next_frame_works(recognize, scene, degrade, expected_text):
    result = recognize(degrade(scene.image), CAMERA)
    assert result.light == "red"
    assert expected_text in " ".join(f"{reason.code} {reason.message}" for reason in result.reasons)
    assert_poses_found(recognize(scene.image, CAMERA), scene.poses)


@pytest.mark.parametrize(("width", "height"), [(1, 1), (2, 3), (640, 1), (5, 480), (31, 200)])
def test_tiny_calibrated_image_is_red(recognize, width, height):
    image = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    assert recognize(image, Camera.pinhole(width, height, CAMERA.focal)).light == "red"


@pytest.mark.parametrize("square_size_px", [0, 1, 3, 8, 12, 25])
def test_noise_and_checkerboards_give_no_green(recognize, square_size_px):
    if square_size_px:
        image = (40 + 170 * ((np.indices((480, 640)) // square_size_px).sum(axis=0) % 2)).astype(np.uint8)
    else:
        image = np.random.default_rng(0).integers(0, 256, (480, 640, 3), np.uint8)
    assert not recognize(image, CAMERA).greens
