import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.io.calibration import convert_camera_info, load_camera, save_camera, validate_binning

K = [600.5, 0, 320, 0, 601, 240, 0, 0, 1]
D = [-0.3, 0.1, 1e-05, 0, 0]
P = [520, 0, 318, -52, 0, 520, 242, 0, 0, 0, 1, 0]
R = Rotation.from_rotvec([0.01, 0.03, -0.02]).as_matrix()
EXPECTED = Camera(640, 480, 600.5, 601, 320, 240, "plumb_bob", (-0.3, 0.1, 1e-05))
ROS_YAML = f"""image_width: 640
image_height: 480
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: [600.5,   0.     , 320.,
           0. , 601.0, 240,
           0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.3, 0.1, 1e-05, 0, 0]
rectification_matrix:
  rows: 3
  cols: 3
  data: {R.ravel().tolist()}
projection_matrix:
  rows: 3
  cols: 4
  data: {P}
"""
TOPIC_ECHO_YAML = "header:\n  frame_id: camera\nheight: 480\nwidth: 640\ndistortion_model: plumb_bob\n" + "".join(
    f"{name}:\n" + "".join(f"- {value}\n" for value in values) for name, values in (("d", D), ("k", K), ("p", P))
)
MATLAB_FIELDS = {"ImageSize": [480, 640], "RadialDistortion": D[:2], "TangentialDistortion": D[2:4]}
MATLAB_K = np.array([[600.5, 0, 321], [0, 601, 241], [0, 0, 1]])
OTHER_FORMATS = {
    "ost.txt": "# Größe\n[image]\n\nwidth\n640\n\nheight\n480\n\n[narrow_stereo/left]\n\ncamera matrix\n"
    "600.5 0.0 320.0\n0.0 601.0 240.0\n0.0 0.0 1.0\n\ndistortion\n-0.3 0.1 1e-05 0.0 0.0\n",
    "kalibr.yaml": "cam0:\n  camera_model: pinhole\n  intrinsics: [600.5, 601, 320, 240]\n  resolution: [640, 480]\n"
    f"  distortion_model: radtan\n  distortion_coeffs: {D[:4]}\n",
    "tabs.json": "// left camera\n" + json.dumps({"image_size": [640, 480], "mtx": K, "dist": [D]}, indent="\t"),
    "scalars.yaml": "width: 640\nheight: 480\nfx: 600.5\nfy: 601\ncx: 320\ncy: 240\n"
    "k1: -0.3\nk2: 0.1\np1: 1e-5\np2: 0\n",
    "matlab_2020.json": json.dumps(MATLAB_FIELDS | {"IntrinsicMatrix": MATLAB_K.T.tolist()}),
    "matlab_2023.json": json.dumps(MATLAB_FIELDS | {"K": MATLAB_K.tolist()}),
}


def make_camera_info(roi=(0, 0, 0, 0), **overrides):
    roi = SimpleNamespace(**dict(zip(("x_offset", "y_offset", "width", "height"), roi, strict=True)))
    fields = {"width": 640, "height": 480, "k": K, "d": D, "p": P, "r": R.ravel(), "distortion_model": "plumb_bob"}
    return SimpleNamespace(**{**fields, "binning_x": 0, "binning_y": 0, "roi": roi, **overrides})


@pytest.mark.parametrize(
    "contents",
    [
        ROS_YAML.encode(),
        ROS_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        ROS_YAML.encode("utf-16"),
        f"# Größe\n---\n{ROS_YAML}".encode(),
        f"{TOPIC_ECHO_YAML}---\n{TOPIC_ECHO_YAML}---\nheader: [".encode(),
        f"A message was lost!!!\n\ttotal count change:1\n\ttotal count: 1---\n{TOPIC_ECHO_YAML}---\n".encode(),
        TOPIC_ECHO_YAML.replace("\nk:", "\nK:").replace("\nd:", "\nD:").encode(),
        json.dumps({"width": 640, "height": 480, "k": np.reshape(K, (3, 3)).tolist(), "d": D}).encode(),
    ],
    ids=["ros", "windows", "utf-16", "comment", "echo", "echo after a loss", "ros 1 echo", "json"],
)
def test_every_file_variant_gives_the_same_camera(tmp_path, contents):
    (tmp_path / "camera.yaml").write_bytes(contents)
    assert load_camera(tmp_path / "camera.yaml") == EXPECTED == convert_camera_info(make_camera_info())


@pytest.mark.parametrize("extension", ["yml", "xml", "json"])
@pytest.mark.parametrize("keys", [("camera_matrix", "distortion_coefficients"), ("cameraMatrix", "distCoeffs")])
@pytest.mark.parametrize("coefficient_count", [5, 8, 12, 14])
def test_opencv_file_storage_projects_like_opencv(tmp_path, extension, keys, coefficient_count):
    rng = np.random.default_rng(0)
    distortion = rng.uniform(-0.03, 0.03, (coefficient_count, 1)) * np.resize([1, 1, 0.1, 0.1], (coefficient_count, 1))
    path = tmp_path / f"camera.{extension}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Mon Jan 4")
    storage.write("image_width", 640)
    storage.write("image_height", 480)
    storage.write(keys[0], np.reshape(K, (3, 3)))
    storage.write(keys[1], distortion)
    storage.release()
    camera = load_camera(path)
    points = rng.uniform([-0.4, -0.3, 1], [0.4, 0.3, 1], (20, 3))
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), np.reshape(K, (3, 3)), distortion)[0][:, 0]
    assert camera.project(points) == pytest.approx(pixels, abs=1e-6)
    assert camera.unproject(pixels) == pytest.approx(points / np.linalg.norm(points, axis=1)[:, None], abs=1e-6)
    save_camera(camera, tmp_path / "saved.yaml")
    assert load_camera(tmp_path / "saved.yaml") == camera


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_other_tools_give_the_same_camera(tmp_path, name):
    (tmp_path / name).write_bytes(OTHER_FORMATS[name].replace("\n", "\r\n").encode("cp1252"))
    assert load_camera(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("800 0 320\n0 801 240\n0 0 1\n", "only numbers"),
        (json.dumps({"width": 640, "height": 480, "K": K}), "distortion_coefficients is missing"),
        (json.dumps({"image_size": [480, 640], "K": K, "D": D}), "height comes first"),
        (2 * OTHER_FORMATS["ost.txt"], "one camera"),
        (OTHER_FORMATS["kalibr.yaml"] + "cam1: {}", "one camera"),
        (OTHER_FORMATS["kalibr.yaml"].replace("pinhole", "omni"), "'omni'"),
        ("<opencv_storage>", "XML is invalid"),
    ],
    ids=range(7),
)
def test_rejection_shows_a_file_that_loads(tmp_path, text, message_pattern):
    (tmp_path / "camera.txt").write_text(text)
    with pytest.raises(InputError, match=message_pattern) as error:
        load_camera(tmp_path / "camera.txt")
    (tmp_path / "camera.txt").write_text(str(error.value).partition("\n")[2])
    assert load_camera(tmp_path / "camera.txt") == Camera.pinhole(640, 480, 800)


@pytest.mark.parametrize(
    ("old", "new", "message_pattern"),
    [
        ("plumb_bob", "double_sphere", "'double_sphere' is unknown"),
        ("distortion_coefficients", "distortion_coeficients", "missing.*'distortion_coeficients'"),
        ("distortion_model", "distortion_modle", "distortion_model"),
        ("600.5", "600,5", "10 numbers, not 9"),
        ("-0.3", "-0,3", "6 numbers, not 5"),
        ("1e-05", "-0.04", "fisheye.*equidistant"),
        ("600.5", "0", "uncalibrated"),
        ("600.5", "nan", "NaN"),
        ("600.5", "0.006", "in pixels"),
        ("0, 0, 1]", "320, 240, 1]", "transposed"),
        ("  rows: 1", "\trows: 1", "line 12"),
        ("camera_name", "image_width", "line 3: image_width is given twice"),
        ("640", "640.5", "integer"),
        ("480", "480000", "over the limit"),
    ],
)
def test_error_message_names_the_mistake(tmp_path, old, new, message_pattern):
    (tmp_path / "camera.yaml").write_text(ROS_YAML.replace(old, new, 1))
    with pytest.raises(InputError, match=message_pattern):
        load_camera(tmp_path / "camera.yaml")


def test_corrupt_file_gives_a_camera_or_an_input_error(tmp_path):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(200):
        data = np.frombuffer(ROS_YAML.encode(), np.uint8).copy()
        data[rng.integers(0, len(data), 2)] = rng.choice(list(b"[]{}:,-*&!?#\n \xff0e"), 2)
        (tmp_path / "camera.yaml").write_bytes(data.tobytes())
        try:
            assert load_camera(tmp_path / "camera.yaml").focal > 0
        except InputError:
            rejected_count += 1
    assert 20 < rejected_count < 200


def test_rectified_images_use_p_alone(tmp_path):
    point = np.array([0.1, -0.05, 0.6])
    u, v, w = np.reshape(P, (3, 4)) @ [*point, 1]
    (tmp_path / "camera.yaml").write_text(ROS_YAML)
    for camera in (convert_camera_info(make_camera_info(), True), load_camera(tmp_path / "camera.yaml", True)):
        assert np.allclose(camera.project(point), [u / w, v / w])


def test_identity_camera_matrix_selects_p_and_the_full_image(tmp_path):
    """Ensenso's driver publishes this with its rectified images and depth. Its roi is the stereo matcher's area."""
    fields = {"width": 640, "height": 480, "k": np.eye(3).ravel().tolist(), "d": [0] * 5, "p": P}
    (tmp_path / "camera.json").write_text(json.dumps(fields))
    expected = convert_camera_info(make_camera_info(), rectified=True)
    assert convert_camera_info(make_camera_info((100, 60, 400, 300), **fields)) == expected
    assert load_camera(tmp_path / "camera.json") == expected


def test_roi_that_is_one_pixel_short_is_the_full_image():
    assert convert_camera_info(make_camera_info((0, 0, 639, 479))) == EXPECTED


def test_binned_pixel_unprojects_through_the_center_of_its_block():
    camera = convert_camera_info(make_camera_info((100, 60, 400, 300), binning_x=2, binning_y=4))
    assert (camera.width, camera.height) == (200, 75)
    block_center = [100 + 2 * 30 + 0.5, 60 + 4 * 20 + 1.5]
    assert np.allclose(camera.unproject(np.array([30, 20])), EXPECTED.unproject(np.array(block_center)))


def test_binning_of_a_calibration_at_the_image_size_is_rejected():
    info = make_camera_info(binning_x=2, binning_y=2)
    validate_binning(info, 320, 240)
    validate_binning(make_camera_info(), 640, 480)
    with pytest.raises(InputError, match="binning of 2x2 reduces the calibration to 320x240"):
        validate_binning(info, 640, 480)


def test_all_zero_message_is_uncalibrated():
    for rectified in (False, True):
        with pytest.raises(InputError, match="uncalibrated"):
            convert_camera_info(
                make_camera_info(width=0, height=0, k=[0] * 9, p=[0] * 12, d=[], distortion_model=""), rectified
            )


@pytest.mark.parametrize("camera", [EXPECTED, Camera(640, 480, 300, 301, 320, 240, "equidistant", (0.01, -0.002))])
def test_save_and_load_round_trip(camera, tmp_path):
    save_camera(camera, tmp_path / "camera.yaml")
    assert load_camera(tmp_path / "camera.yaml") == camera
