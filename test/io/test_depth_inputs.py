import struct
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from robust_perception.errors import InputError
from robust_perception.io.depth import decode_compressed_depth, decode_depth_image, decode_point_cloud, read_depth

DEPTH_MM = np.random.default_rng(0).integers(400, 900, (12, 17)).astype(np.uint16)
DEPTH_MM[3:5, 2:9] = 0
DEPTH_M = DEPTH_MM / 1000


def make_image_message(values, encoding):
    rows = np.pad(values.view(np.uint8), ((0, 0), (0, 3)))
    height, width = values.shape
    is_bigendian = values.dtype.byteorder == ">"
    return SimpleNamespace(
        encoding=encoding,
        height=height,
        width=width,
        step=rows.shape[1],
        is_bigendian=is_bigendian,
        data=rows.tobytes(),
    )


def encode_png(values):
    return cv2.imencode(".png", values)[1].tobytes()


def encode_rvl(values):
    """Encode with one run per pixel, which is valid RVL."""
    numbers = []
    previous = 0
    for value in values.ravel().tolist():
        difference = value - previous
        numbers += [0, 1, 2 * abs(difference) - (difference < 0)] if value else [1, 0]
        previous = value or previous
    hex_digits = ""
    for number in numbers:
        octal_digits = f"{number:o}"[::-1]
        hex_digits += "".join(f"{int(digit) + 8:x}" for digit in octal_digits[:-1]) + octal_digits[-1]
    words = [int(hex_digits[start : start + 8].ljust(8, "0"), 16) for start in range(0, len(hex_digits), 8)]
    return np.array([*values.shape[::-1], *words], "<u4").tobytes()


def make_cloud_message(points, dtype="<f4"):
    layout = np.dtype({"names": list("zxy"), "formats": [dtype] * 3, "offsets": [4, 12, 20], "itemsize": 32})
    height, width, _ = points.shape
    records = np.zeros((height, width + 1), layout)  # The last record of each row is padding.
    for axis, name in enumerate("xyz"):
        records[name][:, :width] = points[..., axis]
    datatype = 7 if dtype.endswith("4") else 8
    fields = [SimpleNamespace(name=name, offset=layout.fields[name][1], datatype=datatype) for name in "zxy"]
    steps = {"point_step": 32, "row_step": 32 * (width + 1)}
    return SimpleNamespace(
        height=height, width=width, fields=fields, is_bigendian=dtype[0] == ">", data=records.tobytes(), **steps
    )


@pytest.mark.parametrize("byte_order", "<>")
def test_depth_images_follow_rep_118(byte_order):
    integers = np.where(DEPTH_MM, DEPTH_MM, np.resize([0, 65535], DEPTH_MM.shape)).astype(f"{byte_order}u2")
    floats = np.where(DEPTH_MM, DEPTH_M, np.resize([np.nan, np.inf, -np.inf], DEPTH_MM.shape)).astype(f"{byte_order}f4")
    for values, encoding in ((integers, "16UC1"), (floats, "32FC1")):
        depth = decode_depth_image(make_image_message(values, encoding))
        assert depth.dtype == np.float32
        assert depth == pytest.approx(DEPTH_M)


def test_float_depth_in_millimeters_is_converted():
    """Photoneo's driver publishes 32FC1 in millimetres."""
    assert decode_depth_image(make_image_message(DEPTH_MM.astype("<f4"), "32FC1")) == pytest.approx(DEPTH_M)


@pytest.mark.parametrize(("codec", "encode"), [("", encode_png), (" png", encode_png), (" rvl", encode_rvl)])
def test_compressed_depth_is_decoded_without_bias(codec, encode):
    message = SimpleNamespace(format=f"16UC1; compressedDepth{codec}", data=bytes(12) + encode(DEPTH_MM))
    assert decode_compressed_depth(message) == pytest.approx(DEPTH_M)
    numerator, offset = 10100.0, -1009.0  # the transport's defaults: depth_quantization 100, depth_max 10
    inverse_depth = np.where(DEPTH_MM, numerator / np.maximum(DEPTH_M, 0.3) + offset, 0).astype(np.uint16)
    data = struct.pack("<iff", 0, numerator, offset) + encode(inverse_depth)
    errors = decode_compressed_depth(SimpleNamespace(format=f"32FC1; compressedDepth{codec}", data=data)) - DEPTH_M
    assert np.abs(errors).max() < 5e-5
    assert abs(errors.mean()) < 5e-6


@pytest.mark.parametrize(("codec", "encode"), [("png", encode_png), ("rvl", encode_rvl)])
@pytest.mark.parametrize("byte_count", [0, 16, 100])
def test_truncated_compressed_depth_is_rejected(codec, encode, byte_count):
    data = (bytes(12) + encode(DEPTH_MM))[:byte_count]
    with pytest.raises(InputError, match="corrupt"):
        decode_compressed_depth(SimpleNamespace(format=f"32FC1; compressedDepth {codec}", data=data))


@pytest.mark.parametrize(("shape", "dtype"), [((4, 5), "<f4"), ((1, 20), ">f4"), ((4, 5), "<f8")])
def test_point_cloud_respects_offsets_and_padding(shape, dtype):
    points = np.random.default_rng(1).uniform(0.1, 1, (*shape, 3))
    expected = points.copy()
    points[0, 2, 1] = np.nan
    expected[0, 2] = 0
    assert decode_point_cloud(make_cloud_message(points, dtype)) == pytest.approx(expected)


def test_invalid_messages_are_rejected():
    message = make_cloud_message(np.ones((4, 5, 3)))
    with pytest.raises(InputError, match="truncated"):
        decode_point_cloud(SimpleNamespace(**vars(message) | {"data": message.data[:-8]}))
    with pytest.raises(InputError, match="field 'z'"):
        decode_point_cloud(SimpleNamespace(**vars(message) | {"fields": message.fields[1:]}))
    with pytest.raises(InputError, match="16UC1 or 32FC1"):
        decode_depth_image(make_image_message(DEPTH_MM.astype(np.uint8), "mono8"))


@pytest.mark.parametrize(
    ("file_name", "values", "scale"),
    [
        ("a.png", DEPTH_MM, None),
        ("a.png", DEPTH_MM * 10, 1e-4),
        ("a.tif", DEPTH_MM, None),
        ("a.tif", DEPTH_M.astype(np.float32), None),
        ("a.npy", DEPTH_M[..., None], None),
        ("a.npy", np.asfortranarray(DEPTH_MM, float), 1e-3),
    ],
)
def test_depth_files_are_read_in_meters(tmp_path, file_name, values, scale):
    save = np.save if file_name.endswith("npy") else cv2.imwrite
    save(str(tmp_path / file_name), values)
    assert read_depth(tmp_path / file_name, scale) == pytest.approx(DEPTH_M)


def test_previews_and_pickles_are_rejected(tmp_path):
    cv2.imwrite(str(tmp_path / "preview.png"), DEPTH_MM.astype(np.uint8))
    np.save(tmp_path / "objects.npy", DEPTH_MM.astype(object))
    with pytest.raises(InputError, match="8-bit preview"):
        read_depth(tmp_path / "preview.png")
    with pytest.raises(InputError, match="Python objects"):
        read_depth(tmp_path / "objects.npy")
