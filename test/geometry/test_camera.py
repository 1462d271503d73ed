import cv2
import numpy as np
import pytest

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.sensors.rectification import convert_to_uint8, rectify_image

K = np.array([[600.0, 0, 325], [0, 590, 236], [0, 0, 1]])
LENSES = {
    "plumb_bob": [-0.3, 0.1, 0.002, -0.001, -0.01],
    "rational_polynomial": [0.5, -0.2, 0.001, 0.002, 0.05, 0.8, -0.1, 0.04],
    "equidistant": [-0.05, 0.02, -0.01, 0.003],
}
CAMERAS = [Camera.from_matrix(640, 480, K, coefficients, lens) for lens, coefficients in LENSES.items()]


@pytest.mark.parametrize("camera", CAMERAS, ids=LENSES)
def test_project_and_unproject_match_opencv(camera):
    points = np.random.default_rng(0).uniform([-0.3, -0.25, 0.45], [0.3, 0.25, 0.7], (200, 3))
    project = cv2.fisheye.projectPoints if camera.lens == "equidistant" else cv2.projectPoints
    pixels = project(points[None], np.zeros(3), np.zeros(3), K, np.array(camera.distortion))[0].reshape(-1, 2)
    assert np.allclose(camera.project(points), pixels, atol=1e-6)
    assert np.allclose(camera.unproject(pixels), points / np.linalg.norm(points, axis=1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize("convert", [list, np.array, np.atleast_2d])
def test_distortion_may_be_a_list_or_an_array(convert):
    camera = Camera(640, 480, 600, 590, 325, 236, "plumb_bob", convert(LENSES["plumb_bob"]))
    assert camera == CAMERAS[0]
    assert hash(camera) == hash(CAMERAS[0])


@pytest.mark.parametrize(("name", "value"), [("distortion", ["k1"]), ("rotation", [1, 0, 0]), ("offset", [0, 0])])
def test_malformed_sequences_are_rejected_by_name(name, value):
    with pytest.raises(InputError, match=name):
        Camera(640, 480, 600, 590, 325, 236, **{name: value})


def test_points_behind_the_camera_or_beyond_max_slope_give_nan():
    camera = Camera.from_matrix(640, 480, K, [-0.3])
    assert np.isnan(camera.project(np.array([[0, 0, -1], [1.7, 0, 1]]))).all()
    assert np.isnan(camera.unproject(np.array([[1000.0, 236]]))).all()


@pytest.mark.parametrize("max_focal", [1000, 410, 300])
@pytest.mark.parametrize("camera", [*CAMERAS, Camera.pinhole(641, 479, 600), Camera.from_matrix(640, 480, K)])
def test_rectified_corner_spot_matches_the_pinhole_projection(camera, max_focal):
    spot = np.array([612.3, 452.6])
    rows, columns = np.indices((camera.height, camera.width))
    image = np.rint(250 * np.exp(-((columns - spot[0]) ** 2 + (rows - spot[1]) ** 2) / 18)).astype(np.uint8)
    rectified = rectify_image(image, camera, max_focal)
    moments = cv2.moments(rectified.pixels[:, :, 0])
    pinhole = rectified.pinhole
    ray = camera.unproject(spot)
    centroid = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    assert np.allclose(centroid, pinhole.focal * ray[:2] / ray[2] + [pinhole.cx, pinhole.cy], atol=0.06)
    assert pinhole.focal == pytest.approx(min(max_focal, camera.focal))
    assert rectified.pixels.shape == (pinhole.height, pinhole.width, 1)


def test_valid_mask_excludes_pixels_outside_the_input_image():
    rectified = rectify_image(np.zeros((480, 640), np.uint8), CAMERAS[0])
    assert rectified.valid_mask[0, rectified.pinhole.width // 2] == 0
    assert rectified.valid_mask[rectified.pinhole.height // 2, rectified.pinhole.width // 2] == 255


def test_undistorted_image_is_not_copied():
    image = np.zeros((480, 640, 3), np.uint8)
    assert np.shares_memory(rectify_image(image, Camera.pinhole(640, 480, 600), 600).pixels, image)


@pytest.mark.parametrize("gain", [1, 4, 16, 256, 257])
def test_conversion_to_uint8_is_independent_of_bit_depth(gain):
    image = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    assert (convert_to_uint8(image.astype(np.uint16) * gain) == image).all()


def test_size_mismatch_error_names_both_sizes():
    with pytest.raises(InputError, match="640x480.*1280x960"):
        rectify_image(np.zeros((480, 640), np.uint8), Camera.pinhole(1280, 960, 1200))


@pytest.mark.parametrize("image", [np.zeros((4, 4), np.float32), np.zeros((4, 4, 2), np.uint8), np.zeros(4, np.uint8)])
def test_non_image_arrays_are_rejected(image):
    with pytest.raises(InputError):
        rectify_image(image, Camera.pinhole(4, 4, 10))
