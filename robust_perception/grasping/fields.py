"""Typed, validated access to the fields of a gripper file or a bin file."""

from collections.abc import Collection
from typing import Any

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.io.yaml_file import find_nearest_name

POSE_KEYS = ("position", "orientation")
QUATERNION_NORM_TOLERANCE = 0.01  # Admits components rounded to two decimals.


class Fields:
    """A mapping from `read_mapping`, whose scalars are strings. Errors name the key, and the caller adds the path."""

    def __init__(self, mapping: Any, allowed_keys: Collection[str]) -> None:
        if not isinstance(mapping, dict):
            raise InputError(f"Expected a mapping with the keys {', '.join(allowed_keys)}, but found {mapping!r}.")
        for key in mapping:
            if key not in allowed_keys:
                raise InputError(f"The key {key!r} is unknown. Did you mean {find_nearest_name(key, allowed_keys)}?")
        self._mapping = mapping

    def __contains__(self, key: str) -> bool:
        return key in self._mapping

    def get_value(self, key: str, default: Any = None) -> Any:
        """Return the raw value. The key is required if `default` is None."""
        value = self._mapping.get(key, default)
        if value is None:
            raise InputError(f"The required key {key} is missing.")
        return value

    def get_number(self, key: str, default: float | None = None) -> float:
        return float(self._get_array(key, (), "a finite number", default))

    def get_vector(self, key: str, length: int) -> FloatArray:
        return self._get_array(key, (length,), f"a list of {length} finite numbers", None)

    def get_pose(self) -> Pose:
        """Return the pose that `position` and `orientation` define."""
        orientation = self.get_vector("orientation", 4)
        norm = np.linalg.norm(orientation)
        if abs(norm - 1) > QUATERNION_NORM_TOLERANCE:
            raise InputError(f"orientation has length {norm:g}; expected a unit quaternion [x, y, z, w].")
        return Pose.from_quaternion(self.get_vector("position", 3), orientation)

    def _get_array(self, key: str, shape: tuple[int, ...], description: str, default: float | None) -> FloatArray:
        value = self.get_value(key, default)
        try:
            array = np.array(value, float)
        except (TypeError, ValueError):
            array = np.array(np.nan)
        if array.shape != shape or not np.isfinite(array).all():
            raise InputError(f"{key} is {value!r}; expected {description}.")
        return array


def validate_length(name: str, value: float, max_length: float, *, allow_zero: bool = False) -> None:
    """Raise InputError unless 0 < `value` <= `max_length`. The limit catches lengths given in millimetres."""
    if not (0 < value <= max_length or (allow_zero and value == 0)):
        lower_bound = "from 0" if allow_zero else "above 0 and"
        raise InputError(f"{name} is {value:g}; expected a length in metres, {lower_bound} up to {max_length:g}.")
