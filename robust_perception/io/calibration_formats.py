"""The calibration files of ROS, OpenCV, Kalibr and MATLAB, converted to the fields of sensor_msgs/CameraInfo."""

import re
from difflib import get_close_matches
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.io.yaml_file import parse_mapping

# The spellings of each field. Case, spaces, hyphens and underscores are ignored.
FIELD_KEYS = {
    "width": ("image_width", "width"),
    "height": ("image_height", "height"),
    "size": ("image_size", "resolution", "img_size", "frame_size"),
    "k": ("camera_matrix", "k", "cam_k", "mtx", "intrinsic_matrix", "intrinsics", "camera_mat"),
    "d": (
        *("distortion_coefficients", "d", "dist", "distortion", "distortion_coeffs"),
        *("dist_coeffs", "dist_coeff", "dist_coefs", "dist_coefficients"),
    ),
    "p": ("projection_matrix", "p", "projection"),
}
ROI_KEYS = ("x_offset", "y_offset", "width", "height")
BROWN_COEFFICIENT_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
LENS_MODELS = {"radtan": "plumb_bob", "none": "plumb_bob", "equi": "equidistant", "fisheye": "equidistant"}
BARE_NUMBERS = re.compile(r"[-+\d\s.,eE\[\]]+")
ECHO_LOST_MESSAGE = re.compile(r"A message was lost!!!\n.*\n.*---")  # `ros2 topic echo` prints it to standard output.
INI_IMAGE_SECTION = re.compile(r"^\s*\[image\]", re.MULTILINE)
INI_COMMENT_OR_SECTION = re.compile(r"[#;].*|\[.*\]")
INI_ENTRY = re.compile(r"([A-Za-z][A-Za-z_ ]*)([-+\d\s.,]*(?:(?<=[\d.])[eE][-+\d\s.,]*)*)")


class _Entries:
    """A file's mapping, with lookup by normalised key."""

    def __init__(self, mapping: dict[str, Any]) -> None:
        self.mapping = mapping

    def find_key(self, *spellings: str) -> str | None:
        """Return the file's key for the first of `spellings` that it has."""
        keys = {_normalize_key(key): key for key in self.mapping}
        return next((keys[name] for name in map(_normalize_key, spellings) if name in keys), None)

    def get_value(self, name: str, default: Any) -> Any:
        return self.mapping.get(self.find_key(name) or name, default)

    def parse_numbers(self, spellings: tuple[str, ...], size: int | None) -> FloatArray:
        """Parse a required entry. `size` None allows any length."""
        key = self.find_key(*spellings)
        if key is None:
            typos = get_close_matches(spellings[0], self.mapping, cutoff=0.75)
            hint = f" The nearest name in the file is {typos[0]!r:.60}." if typos else ""
            raise InputError(f"{spellings[0]} is missing.{hint}")
        return _parse_numbers(key, self.mapping[key], size)


def parse_camera_info(text: str, path: str | Path, rectified: bool) -> SimpleNamespace:
    """Parse the YAML, JSON, XML or INI `text` of `path` to an object with the attributes of CameraInfo."""
    if BARE_NUMBERS.fullmatch(text):
        raise InputError(f"{path} contains only numbers, without image_width, image_height or distortion_coefficients.")
    text = ECHO_LOST_MESSAGE.sub("", text)
    is_xml = text.lstrip().startswith("<")
    is_yaml = not is_xml and not INI_IMAGE_SECTION.search(text)
    mapping = parse_mapping(text, path, "calibration file") if is_yaml else {}
    try:
        if not is_yaml:
            mapping = _parse_xml(text) if is_xml else _parse_ini(text)
        entries = _Entries(mapping)
        if entries.find_key("cam0"):
            entries = _convert_kalibr(entries)
        elif entries.find_key("RadialDistortion"):
            entries = _convert_matlab(entries)
        return _convert_entries(entries, rectified)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def is_placeholder_matrix(camera_matrix: Any) -> bool:
    """Return whether K is the identity. Ensenso's driver marks rectified images so, and gives only P."""
    return bool(np.array_equal(np.ravel(camera_matrix), np.eye(3).ravel()))


def _parse_xml(text: str) -> dict[str, Any]:
    """Parse OpenCV's FileStorage XML: top-level entries, each a list of numbers or a matrix."""
    try:
        root = ElementTree.fromstring(text.strip())
    except ElementTree.ParseError as error:
        raise InputError(f"The XML is invalid: {error}.") from None
    return {
        node.tag: {child.tag: child.text or "" for child in node} if len(node) else (node.text or "").strip('" \n')
        for node in root
    }


def _parse_ini(text: str) -> dict[str, Any]:
    """Parse ROS's INI format, as in ost.txt: labels, each followed by its numbers."""
    mapping = {}
    for label, numbers in INI_ENTRY.findall(INI_COMMENT_OR_SECTION.sub("", text)):
        if label.strip() in mapping:
            raise InputError(f"{label.strip()} is given twice. Keep only the sections of one camera.")
        mapping[label.strip()] = numbers.split()
    return mapping


def _convert_kalibr(entries: _Entries) -> _Entries:
    camera = entries.get_value("cam0", None)
    if entries.find_key("cam1") or not isinstance(camera, dict):
        raise InputError("A Kalibr file must contain exactly one camera. Keep only the one in use, as cam0.")
    if camera.get("camera_model") != "pinhole":
        raise InputError(f"Kalibr's camera_model is {camera.get('camera_model')!r:.60}. Calibrate with pinhole.")
    fx, fy, cx, cy = _Entries(camera).parse_numbers(("intrinsics",), 4)
    return _Entries(camera | {"camera_matrix": [fx, 0, cx, 0, fy, cy, 0, 0, 1]})


def _convert_matlab(entries: _Entries) -> _Entries:
    """MATLAB counts pixels from 1, gives the size as rows and columns, and transposes IntrinsicMatrix but not K."""
    matrix = entries.parse_numbers(("K", "IntrinsicMatrix"), 9).reshape(3, 3)
    if not entries.find_key("K"):
        matrix = matrix.T
    matrix[:2, 2] -= 1
    height, width = entries.parse_numbers(("ImageSize",), 2).tolist()
    radial = entries.parse_numbers(("RadialDistortion",), None)
    if len(radial) < 2:
        raise InputError(f"MATLAB's RadialDistortion has {len(radial)} numbers. Give 2, 3 or 6.")
    distortion = [*radial[:2], *entries.parse_numbers(("TangentialDistortion",), 2), *radial[2:]]
    return _Entries({"width": width, "height": height, "k": matrix, "d": distortion, "distortion_model": "plumb_bob"})


def _convert_entries(entries: _Entries, rectified: bool) -> SimpleNamespace:
    has_camera_matrix = not rectified or entries.find_key(*FIELD_KEYS["k"])
    matrices = {"k": _parse_camera_matrix(entries) if has_camera_matrix else np.zeros(9)}
    if rectified or is_placeholder_matrix(matrices["k"]):
        matrices["p"] = entries.parse_numbers(FIELD_KEYS["p"], 12)
    else:
        matrices["d"] = _parse_distortion(entries)
    width, height = _parse_image_size(entries, matrices["k"])
    roi = entries.get_value("roi", None) or {}
    if not isinstance(roi, dict):
        raise InputError(f"roi is {roi!r:.60}. Give a mapping of {', '.join(ROI_KEYS)}.")
    return SimpleNamespace(
        **matrices,
        **{name: _parse_integer(name, entries.get_value(name, "0")) for name in ("binning_x", "binning_y")},
        width=width,
        height=height,
        roi=SimpleNamespace(**{name: _parse_integer(name, roi.get(name, "0")) for name in ROI_KEYS}),
        distortion_model=_parse_lens_model(entries),
    )


def _parse_camera_matrix(entries: _Entries) -> FloatArray:
    if entries.find_key(*FIELD_KEYS["k"]) or not entries.find_key("fx"):
        return entries.parse_numbers(FIELD_KEYS["k"], 9)
    fx, fy, cx, cy = (entries.parse_numbers((name,), 1)[0] for name in ("fx", "fy", "cx", "cy"))
    return np.array([fx, 0, cx, 0, fy, cy, 0, 0, 1])


def _parse_distortion(entries: _Entries) -> FloatArray:
    if entries.find_key(*FIELD_KEYS["d"]) or not entries.find_key("p1") or _parse_lens_model(entries) == "equidistant":
        return entries.parse_numbers(FIELD_KEYS["d"], None)
    return np.array([_parse_numbers(name, entries.get_value(name, "0"), 1)[0] for name in BROWN_COEFFICIENT_KEYS])


def _parse_image_size(entries: _Entries, camera_matrix: FloatArray) -> tuple[int, int]:
    size_key = entries.find_key(*FIELD_KEYS["size"])
    if size_key is None or entries.find_key(*FIELD_KEYS["width"]):
        sizes = [entries.parse_numbers(FIELD_KEYS[name], 1)[0].item() for name in ("width", "height")]
        return _parse_integer("image_width", sizes[0]), _parse_integer("image_height", sizes[1])
    width, height = (_parse_integer(size_key, size) for size in entries.parse_numbers((size_key,), 2).tolist())
    if (width - height) * (camera_matrix[2] - camera_matrix[5]) < 0:
        raise InputError(
            f"{size_key} is [{width}, {height}], but the principal point suggests that the height comes first. "
            "Give image_width and image_height."
        )
    return width, height


def _parse_lens_model(entries: _Entries) -> str:
    """Return the distortion_model, or "" if the file does not state it."""
    if entries.find_key("distortion_model"):
        name = str(entries.get_value("distortion_model", "")).lower()
        return LENS_MODELS.get(name, name)
    if typos := get_close_matches("distortion_model", entries.mapping, cutoff=0.85):
        raise InputError(f"{typos[0]} is not a known key. Write distortion_model.")
    return {"0": "plumb_bob", "1": "equidistant"}.get(str(entries.get_value("fisheye_model", "")), "")


def _normalize_key(key: str) -> str:
    return re.sub(r"[-_ ]", "", key.lower())


def _parse_numbers(key: str, value: Any, size: int | None) -> FloatArray:
    """Flatten a list, a list of rows, or a mapping of rows, cols and data. `size` None allows any length."""
    declared_size = size
    if isinstance(value, dict):
        if size is None and "rows" in value and "cols" in value:
            declared_size = _parse_integer("rows", value["rows"]) * _parse_integer("cols", value["cols"])
        value = value.get("data", "")
    if isinstance(value, str) and value.strip():
        value = value.split()
    try:
        numbers = np.array(value, float)
    except (TypeError, ValueError):
        raise InputError(f"{key} is {value!r:.80}. Give a list of numbers, such as [600.5, 0, 320].") from None
    # camera_calibration may declare 8 columns for OpenCV's 14 coefficients.
    if declared_size not in (None, numbers.size) and (size, declared_size, numbers.size) != (None, 8, 14):
        raise InputError(
            f"{key} has {numbers.size} numbers, not {declared_size}. Write decimals with a point, not a comma."
        )
    return numbers.ravel()


def _parse_integer(key: str, value: Any) -> int:
    number = _parse_numbers(key, value, 1)[0]
    if not 0 <= number < 2**32 or number != int(number):
        raise InputError(f"{key} is {value!r:.60}. Give a non-negative integer.")
    return int(number)
