"""Grippers as sets of boxes in the grasp's frame, and the gripper file.

The frame's origin is midway between the finger tips, or at the centre of a cup's or magnet's face. z points along the
approach, and the fingers move along y. Lengths are in metres.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.fields import POSE_KEYS, Fields, validate_length
from robust_perception.grasping.tool_mesh import load_tool_boxes
from robust_perception.io.yaml_file import read_mapping
from robust_perception.results import Grip

MAX_LENGTH_M = 1.0
DEFAULT_APPROACH_DISTANCE_M = 0.1
DEFAULT_MAX_TILT_DEG = 45.0
COMMON_KEYS = ("type", "approach_distance", "max_tilt_deg", "mesh", "mesh_units", "grasps")
FINGER_KEYS = ("max_opening", "finger_length", "finger_width", "finger_thickness")
PARALLEL_KEYS = (*COMMON_KEYS, *FINGER_KEYS, "palm_size", "min_opening", "grips")
SURFACE_KEYS = (*COMMON_KEYS, "diameter", "length", "body_size")


@dataclass(frozen=True, eq=False)
class UserGrasp:
    """A grasp from the gripper file. `width` is the distance between the contacts, and 0 for a cup or magnet."""

    cad_from_grasp: Pose
    width: float
    grip: Grip


@dataclass(frozen=True, eq=False, kw_only=True)
class Gripper(ABC):
    """What all grippers share. `max_tilt_deg` limits the angle between the approach and the downward direction."""

    approach_distance: float = DEFAULT_APPROACH_DISTANCE_M
    max_tilt_deg: float = DEFAULT_MAX_TILT_DEG
    tool_boxes: FloatArray = field(default_factory=lambda: np.zeros((0, 2, 3)))  # They enclose the tool's mesh.
    user_grasps: Mapping[str, tuple[UserGrasp, ...]] = field(default_factory=dict)  # by part name

    def __post_init__(self) -> None:
        validate_length("approach_distance", self.approach_distance, MAX_LENGTH_M, allow_zero=True)
        if not 0 < self.max_tilt_deg <= 90:
            raise InputError(f"max_tilt_deg is {self.max_tilt_deg:g}; expected an angle above 0 and up to 90.")

    @abstractmethod
    def make_tip_boxes(self, opening: float) -> FloatArray:
        """Return the minimum and maximum corners (n, 2, 3) of the fingers, or of the cup or magnet."""

    @abstractmethod
    def make_body_boxes(self) -> FloatArray:
        """Return the minimum and maximum corners (n, 2, 3) of the rigid body behind the tips."""

    def make_boxes(self, opening: float) -> FloatArray:
        """Return the minimum and maximum corners (n, 2, 3) of the whole gripper, tips first."""
        return np.concatenate([self.make_tip_boxes(opening), self.make_body_boxes()])

    def sweep_boxes(self, boxes: FloatArray) -> FloatArray:
        """Return the volumes (n, 2, 3) that `boxes` pass through during the approach."""
        return np.asarray(boxes - [[0, 0, self.approach_distance], [0, 0, 0]])


@dataclass(frozen=True, eq=False, kw_only=True)
class ParallelGripper(Gripper):
    """Two fingers. An opening is the distance between their inner faces."""

    max_opening: float
    finger_length: float
    finger_width: float
    finger_thickness: float
    palm_size: tuple[float, ...]  # x, y, z
    min_opening: float = 0.0
    grips: tuple[Grip, ...] = ("outside",)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in FINGER_KEYS:
            validate_length(name, getattr(self, name), MAX_LENGTH_M)
        for length in self.palm_size:
            validate_length("An element of palm_size", length, MAX_LENGTH_M)
        if not 0 <= self.min_opening < self.max_opening:
            raise InputError(f"min_opening ({self.min_opening:g}) must be from 0 to below max_opening.")
        if not self.grips or any(grip not in ("outside", "inside") for grip in self.grips):
            raise InputError(f"grips is {list(self.grips)}; expected [outside], [inside] or [outside, inside].")
        for part_name, grasps in self.user_grasps.items():
            for grasp in grasps:
                self._validate_user_grasp(part_name, grasp)

    def get_width_range(self, grip: Grip) -> tuple[float, float]:
        """Return the minimum and maximum distance between two contacts."""
        offset = 2 * self.finger_thickness if grip == "inside" else 0.0
        return self.min_opening + offset, self.max_opening + offset

    def make_tip_boxes(self, opening: float) -> FloatArray:
        finger = _make_centered_box((self.finger_width, self.finger_thickness, self.finger_length), 0.0)
        offset = np.array([0, (opening + self.finger_thickness) / 2, 0])
        return np.array([finger - offset, finger + offset])

    def make_body_boxes(self) -> FloatArray:
        return np.array([_make_centered_box(self.palm_size, self.finger_length), *self.tool_boxes])

    def _validate_user_grasp(self, part_name: str, grasp: UserGrasp) -> None:
        if grasp.grip not in ("outside", "inside"):
            raise InputError(f"A grasp of {part_name!r} has grip {grasp.grip!r}; expected outside or inside.")
        min_width, max_width = self.get_width_range(grasp.grip)
        if not min_width < grasp.width < max_width:
            raise InputError(
                f"A grasp of {part_name!r} has width {grasp.width:g}; an {grasp.grip} grip needs a width between "
                f"{min_width:g} and {max_width:g} metres."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class SurfaceGripper(Gripper):
    """A suction cup or a magnet with a round face, on a stem of `length` in front of its body."""

    kind: Literal["suction", "magnet"]
    diameter: float
    length: float
    body_size: tuple[float, ...]  # x, y, z

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_length("diameter", self.diameter, MAX_LENGTH_M)
        validate_length("length", self.length, MAX_LENGTH_M)
        for length in self.body_size:
            validate_length("An element of body_size", length, MAX_LENGTH_M)

    def make_tip_boxes(self, opening: float) -> FloatArray:
        return _make_centered_box((self.diameter, self.diameter, self.length), 0.0)[None]

    def make_body_boxes(self) -> FloatArray:
        return np.array([_make_centered_box(self.body_size, self.length), *self.tool_boxes])


def load_gripper(path: str | Path) -> Gripper:
    """Read a gripper file. The path of its `mesh` is relative to the file."""
    mapping = read_mapping(path, "gripper file")
    try:
        return _parse_gripper(mapping, Path(path).parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_gripper(mapping: dict[str, Any], directory: Path) -> Gripper:
    kind = mapping.get("type")
    if kind not in ("parallel", "suction", "magnet"):
        raise InputError(f"type is {kind!r}; expected parallel, suction or magnet.")
    fields = Fields(mapping, PARALLEL_KEYS if kind == "parallel" else SURFACE_KEYS)
    arguments: dict[str, Any] = {
        "approach_distance": fields.get_number("approach_distance", DEFAULT_APPROACH_DISTANCE_M),
        "max_tilt_deg": fields.get_number("max_tilt_deg", DEFAULT_MAX_TILT_DEG),
        "user_grasps": _parse_user_grasps(fields.get_value("grasps", {}), has_fingers=kind == "parallel"),
    }
    if "mesh" in fields:
        mesh_path = directory / str(fields.get_value("mesh"))
        arguments["tool_boxes"] = load_tool_boxes(mesh_path, str(fields.get_value("mesh_units", "")))
    if kind != "parallel":
        arguments.update({key: fields.get_number(key) for key in ("diameter", "length")})
        return SurfaceGripper(kind=kind, body_size=tuple(fields.get_vector("body_size", 3)), **arguments)
    grips = fields.get_value("grips", "outside")
    arguments.update({key: fields.get_number(key) for key in FINGER_KEYS})
    return ParallelGripper(
        palm_size=tuple(fields.get_vector("palm_size", 3)),
        min_opening=fields.get_number("min_opening", 0.0),
        grips=tuple(grips if isinstance(grips, list) else [grips]),
        **arguments,
    )


def _parse_user_grasps(entries_by_part: Any, has_fingers: bool) -> dict[str, tuple[UserGrasp, ...]]:
    if not isinstance(entries_by_part, dict) or not all(
        isinstance(entries, list) and entries for entries in entries_by_part.values()
    ):
        raise InputError("grasps must map each part's name to a non-empty list of grasps.")
    return {
        part_name: tuple(_parse_user_grasp(entry, has_fingers) for entry in entries)
        for part_name, entries in entries_by_part.items()
    }


def _parse_user_grasp(entry: Any, has_fingers: bool) -> UserGrasp:
    if not has_fingers:
        return UserGrasp(Fields(entry, POSE_KEYS).get_pose(), 0.0, "surface")
    fields = Fields(entry, (*POSE_KEYS, "width", "grip"))
    return UserGrasp(fields.get_pose(), fields.get_number("width"), fields.get_value("grip", "outside"))


def _make_centered_box(size: tuple[float, ...], setback: float) -> FloatArray:
    """Return the corners (2, 3) of a box on the z axis, whose front face is at z = -`setback`."""
    x, y, z = size
    return np.array([[-x / 2, -y / 2, -setback - z], [x / 2, y / 2, -setback]])
