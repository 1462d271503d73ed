"""The bin as an obstacle, and the bin file."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import yaml

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.fields import POSE_KEYS, Fields, validate_length
from robust_perception.io.yaml_file import read_mapping
from robust_perception.output_files import write_output

MAX_BIN_SIZE_M = 3.0
DEFAULT_WALL_THICKNESS_M = 0.005
FLOOR_THICKNESS_M = 0.02  # Includes the table below.
BIN_KEYS = (*POSE_KEYS, "size", "height", "flare", "wall_thickness")
BIN_FILE_SIGNATURE = "# A bin for robust-perception. Lengths are in metres."
WALL_NORMALS = np.array([[1.0, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])  # Outward and horizontal.


@dataclass(frozen=True, eq=False)
class Bin:
    """A rectangular bin. Its frame has the origin at the centre of the inner floor, and z up. Lengths are in metres."""

    world_from_bin: Pose  # "world" is the frame of the detections
    size: tuple[float, float]  # of the inner floor
    height: float
    flare: float = 0.0  # how far each wall leans outwards between the floor and the rim
    wall_thickness: float = DEFAULT_WALL_THICKNESS_M
    is_in_camera_frame: bool = False  # The file's `frame: camera`: "world" must then be the camera's frame.

    def __post_init__(self) -> None:
        for length in self.size:
            validate_length("An element of the bin's size", length, MAX_BIN_SIZE_M)
        validate_length("The bin's height", self.height, MAX_BIN_SIZE_M)
        validate_length("The bin's flare", self.flare, MAX_BIN_SIZE_M, allow_zero=True)
        validate_length("The bin's wall_thickness", self.wall_thickness, MAX_BIN_SIZE_M)

    @classmethod
    def from_box(cls, min_corner: FloatArray, max_corner: FloatArray, world_from_box: Pose) -> "Bin":
        """Construct the bin whose interior is a box, axis-aligned in a frame with z up."""
        floor_center = np.append((min_corner[:2] + max_corner[:2]) / 2, min_corner[2])
        x, y, height = (max_corner - min_corner).tolist()
        return cls(world_from_box @ Pose(np.eye(3), floor_center), (x, y), height)

    def transform(self, target_from_world: Pose) -> "Bin":
        return replace(self, world_from_bin=target_from_world @ self.world_from_bin, is_in_camera_frame=False)

    def make_boxes(self) -> list[tuple[Pose, FloatArray]]:
        """Return world_from_box, at the box's centre, and the size (3,) of the floor and of each wall."""
        rim_size = np.array(self.size) + 2 * (self.flare + self.wall_thickness)
        boxes = [(Pose(np.eye(3), np.array([0, 0, -FLOOR_THICKNESS_M / 2])), np.append(rim_size, FLOOR_THICKNESS_M))]
        slant_height = float(np.hypot(self.height, self.flare))
        for outward in WALL_NORMALS:
            upward = (self.flare * outward + [0, 0, self.height]) / slant_height
            tangent = np.cross([0, 0, 1], outward)
            normal = np.cross(tangent, upward)
            foot = outward * np.append(self.size, 0) / 2
            center = foot + upward * slant_height / 2 + normal * self.wall_thickness / 2
            size = np.array([self.wall_thickness, np.abs(tangent[:2]) @ rim_size, slant_height])
            boxes.append((Pose(np.column_stack([normal, tangent, upward]), center), size))
        return [(self.world_from_bin @ bin_from_box, size) for bin_from_box, size in boxes]


def load_bin(path: str | Path) -> Bin:
    mapping = read_mapping(path, "bin file")
    try:
        fields = Fields(mapping, (*BIN_KEYS, "frame"))
        frame = fields.get_value("frame", "target")
        if frame not in ("camera", "target"):
            raise InputError(f"frame is {frame!r}; expected camera or target.")
        x, y = fields.get_vector("size", 2).tolist()
        flare = fields.get_number("flare", 0.0)
        wall_thickness = fields.get_number("wall_thickness", DEFAULT_WALL_THICKNESS_M)
        return Bin(fields.get_pose(), (x, y), fields.get_number("height"), flare, wall_thickness, frame == "camera")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def save_bin(bin: Bin, path: str | Path) -> None:
    pose = bin.world_from_bin
    values = (pose.translation, pose.quaternion, bin.size, bin.height, bin.flare, bin.wall_thickness)
    mapping = {key: np.asarray(value, float).round(6).tolist() for key, value in zip(BIN_KEYS, values, strict=True)}
    mapping["frame"] = "camera" if bin.is_in_camera_frame else "target"
    write_output(
        Path(path), f"{BIN_FILE_SIGNATURE}\n{yaml.safe_dump(mapping, sort_keys=False, default_flow_style=None)}"
    )
