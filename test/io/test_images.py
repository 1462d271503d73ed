import array
import io
import json
import os
import subprocess
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from image_messages import ENCODINGS, make_image_message
from PIL import Image

from robust_perception.errors import InputError
from robust_perception.io.images import decode_compressed, decode_image, read_image

ROWS, COLUMNS = np.indices((40, 50))
GRADIENT_IMAGE = np.dstack([20 + ROWS, 100 + COLUMNS, 240 - ROWS - COLUMNS]).astype(np.uint8)
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
# cv_bridge is built for the system's Python and NumPy, so it runs there.
SYSTEM_PYTHON = "/usr/bin/python3"
CV_BRIDGE_SCRIPT = """
import json, sys, cv_bridge, sensor_msgs.msg
decoded = []
for fields, target in json.load(sys.stdin):
    message = sensor_msgs.msg.Image(**{**fields, "data": bytes(fields["data"])})
    decoded.append(cv_bridge.CvBridge().imgmsg_to_cv2(message, target).tolist())
json.dump(decoded, sys.stdout)
"""


def encode_image(extension, image=GRADIENT_IMAGE):
    return cv2.imencode(extension, image)[1].tobytes()


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("padding", [0, 22, 3])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_decodes_to_the_source_image(encoding, padding, big_endian):
    pixels = decode_image(make_image_message(GRADIENT_IMAGE, encoding, padding, big_endian))
    expected = cv2.cvtColor(GRADIENT_IMAGE, cv2.COLOR_BGR2GRAY) if encoding.startswith("mono") else GRADIENT_IMAGE
    error = np.abs(pixels / (16 if encoding.endswith("16") else 1) - expected)
    assert error.max() <= (3 if encoding.startswith(("bayer", "yuv")) else 0)


def test_decoder_matches_cv_bridge():
    environment = {name: value for name, value in os.environ.items() if not name.startswith("_ROS_WHEELS")}

    def run_system_python(script, text=""):
        command = [SYSTEM_PYTHON, "-c", script]
        return subprocess.run(command, input=text, capture_output=True, text=True, env=environment, check=False)

    if not os.path.exists(SYSTEM_PYTHON) or "No module named" in run_system_python("import cv_bridge").stderr:
        pytest.skip("cv_bridge is not installed")
    # ROS 1's cv_bridge, which Debian ships, has no YUYV and misreads padded rows.
    messages = [make_image_message(NOISE_IMAGE, encoding) for encoding in ENCODINGS if encoding != "yuv422_yuy2"]
    messages.append(make_image_message(NOISE_IMAGE, "mono16", big_endian=True))
    jobs = []
    for message in messages:
        target = ("mono" if "mono" in message.encoding else "bgr") + ("16" if "16" in message.encoding else "8")
        jobs.append(({**vars(message), "data": list(message.data)}, target))
    reference = run_system_python(CV_BRIDGE_SCRIPT, json.dumps(jobs))
    assert reference.returncode == 0, reference.stderr
    for message, expected in zip(messages, json.loads(reference.stdout), strict=True):
        assert np.abs(decode_image(message) - np.array(expected)).max() <= 1, message.encoding


@pytest.mark.parametrize("container", [lambda data: array.array("B", data), lambda data: np.frombuffer(data, np.uint8)])
def test_rclpy_and_rosbags_buffers_are_decoded(container):
    message = make_image_message(NOISE_IMAGE, "bgr8")
    message.data = container(message.data)
    assert (decode_image(message) == NOISE_IMAGE).all()


@pytest.mark.parametrize(
    ("overrides", "message_pattern"),
    [
        ({"data": b"x" * 100}, "cut short"),
        ({"step": 49}, "cut short"),
        ({"encoding": "32FC1", "step": 200, "data": np.full((40, 50), 0.5, "<f4").tobytes()}, "depth"),
        ({"encoding": "h264"}, "'h264' is unknown"),
        ({"width": 0}, "0x40"),
        ({"width": 30000, "height": 30000}, "over the limit"),
    ],
)
def test_invalid_messages_are_rejected(overrides, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        decode_image(SimpleNamespace(**{**vars(make_image_message(GRADIENT_IMAGE, "mono8")), **overrides}))


@pytest.mark.parametrize(
    ("message_format", "data"),
    [
        ("jpeg", encode_image(".jpg")),
        ("rgb8; jpeg compressed bgr8", encode_image(".jpg")),
        ("rgb8; png compressed rgb8", encode_image(".png", GRADIENT_IMAGE[:, :, ::-1])),
        (
            "bayer_grbg8; png compressed ",
            encode_image(
                ".png", np.frombuffer(make_image_message(GRADIENT_IMAGE, "bayer_grbg8").data, np.uint8).reshape(40, 50)
            ),
        ),
    ],
    ids=range(4),
)
def test_compressed_images_are_decoded(message_format, data):
    assert (
        np.abs(decode_compressed(SimpleNamespace(format=message_format, data=data)) - GRADIENT_IMAGE.astype(int)).max()
        <= 5
    )


def test_transport_conversions_of_bayer_and_rgb_images_are_respected():
    gray = NOISE_IMAGE[:, :, 0]
    message = SimpleNamespace(format="bayer_rggb8; jpeg compressed mono8", data=encode_image(".jpg", gray))
    assert decode_compressed(message).shape == gray.shape
    message = SimpleNamespace(format="rgb8; tiff compressed ", data=encode_image(".tiff", NOISE_IMAGE[:, :, ::-1]))
    assert (decode_compressed(message) == NOISE_IMAGE).all()


@pytest.mark.parametrize("encoding", ["nv12", "nv21", "nv24"])
@pytest.mark.parametrize(("height", "width"), [(40, 50), (39, 49)])
def test_semi_planar_encodings_decode_to_the_source_image(encoding, height, width):
    planes = cv2.cvtColor(GRADIENT_IMAGE, cv2.COLOR_BGR2YUV_I420)
    chroma = np.dstack(planes[40:].reshape(2, 20, 25))[..., :: -1 if encoding == "nv21" else 1]
    if encoding == "nv24":
        chroma = chroma.repeat(2, 0).repeat(2, 1)[:height]
    padded_chroma = np.pad(chroma, ((0, 0), (0, 6 if encoding == "nv24" else 3), (0, 0)))
    data = np.pad(planes[:height], ((0, 0), (0, 6))).tobytes() + padded_chroma.tobytes()
    message = SimpleNamespace(encoding=encoding, height=height, width=width, step=56, data=data)
    assert np.abs(decode_image(message) - GRADIENT_IMAGE[:height, :width].astype(int)).max() <= 4
    message.data = data[:-10]
    with pytest.raises(InputError, match="cut short"):
        decode_image(message)


def test_16uc1_is_accepted_as_infrared_and_rejected_as_depth():
    def make_message(pixels, frame_id):
        fields = {"encoding": "16UC1", "height": 40, "width": 50, "step": 100, "is_bigendian": False}
        return SimpleNamespace(header=SimpleNamespace(frame_id=frame_id), data=pixels.astype("<u2").tobytes(), **fields)

    rng = np.random.default_rng(0)
    infrared = rng.poisson(20 * (50 + COLUMNS))
    smooth = np.round(rng.normal(500 + COLUMNS, 2)) * (ROWS > 10)
    assert (decode_image(make_message(infrared, "camera")) == infrared).all()
    assert (decode_image(make_message(smooth, "camera_infra1_optical_frame")) == smooth).all()
    with pytest.raises(InputError, match="depth"):
        decode_image(make_message(smooth, "first_camera"))


@pytest.mark.parametrize("full_scale", [1, 2048])
def test_float_brightness_is_scaled_to_sixteen_bits(tmp_path, full_scale):
    """Photoneo's driver publishes its texture as 32FC1, and its software saves it as a float TIFF."""
    fractions = np.random.default_rng(0).poisson(15 * (50 + COLUMNS)) / 2048
    pixels = (full_scale * fractions).astype("<f4")
    message = SimpleNamespace(encoding="32FC1", height=40, width=50, step=200, is_bigendian=0, data=pixels.tobytes())
    cv2.imwrite(str(tmp_path / "texture.tiff"), pixels)
    for image in (decode_image(message), read_image(tmp_path / "texture.tiff")):
        assert image.dtype == np.uint16
        assert image == pytest.approx(65535 * fractions, abs=1)


def test_compressed_depth_is_rejected():
    with pytest.raises(InputError, match="depth"):
        decode_compressed(SimpleNamespace(format="16UC1; compressedDepth png", data=encode_image(".png")))


@pytest.mark.parametrize("extension", [".png", ".tiff"])
@pytest.mark.parametrize("image", [NOISE_IMAGE, NOISE_IMAGE[:, :, 0]], ids=["colour", "grey"])
def test_files_preserve_sixteen_bits(tmp_path, extension, image):
    path = tmp_path / f"Bild ä{extension}"
    path.write_bytes(encode_image(extension, image.astype(np.uint16) * 13))
    assert (read_image(path) == image.astype(int) * 13).all()


def test_exif_orientation_is_ignored(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(GRADIENT_IMAGE[:, :, ::-1]).save(tmp_path / "rotated.jpg", exif=exif.tobytes(), quality=95)
    assert np.abs(read_image(tmp_path / "rotated.jpg") - GRADIENT_IMAGE.astype(int)).max() <= 5


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_tiff_orientation_is_ignored(tmp_path, orientation, dtype):
    pixels = NOISE_IMAGE[:, :, 0].astype(dtype)
    Image.fromarray(pixels).save(tmp_path / "rotated.tiff", tiffinfo={0x0112: orientation})
    assert np.array_equal(read_image(tmp_path / "rotated.tiff"), pixels)


@pytest.mark.parametrize("extension", [".jpg", ".png", ".tiff", ".bmp"])
def test_truncated_file_is_rejected(extension):
    data = encode_image(extension, NOISE_IMAGE)
    with pytest.raises(InputError, match="cut off"):
        decode_compressed(SimpleNamespace(format="", data=data[: len(data) * 3 // 4]))


@pytest.mark.parametrize("side", [9000, 20000])
def test_header_with_a_huge_size_is_rejected_before_decoding(side):
    file = io.BytesIO()
    Image.new("L", (8, 8)).save(file, "BMP")
    data = file.getvalue()
    with pytest.raises(InputError, match="over the limit"):
        decode_compressed(SimpleNamespace(format="", data=data[:18] + side.to_bytes(4, "little") * 2 + data[26:]))


def test_random_messages_give_pixels_or_an_input_error():
    rng = np.random.default_rng(0)
    decoded_count = 0
    for _ in range(1000):
        width, height, step = rng.integers(0, [6, 6, 40])
        size = {"width": width, "height": height, "step": step, "is_bigendian": rng.integers(3)}
        raw = SimpleNamespace(encoding=rng.choice(ENCODINGS), data=rng.bytes(height * step + rng.integers(2)), **size)
        corrupt_data = np.frombuffer(encode_image(rng.choice([".jpg", ".png"]), NOISE_IMAGE[:8, :8]), np.uint8).copy()
        corrupt_data[rng.integers(len(corrupt_data))] = rng.integers(256)
        for decode, message in (
            (decode_image, raw),
            (decode_compressed, SimpleNamespace(format="", data=corrupt_data)),
        ):
            try:
                assert decode(message).dtype in (np.uint8, np.uint16)
                decoded_count += 1
            except InputError:
                pass
    assert 200 < decoded_count < 1800
