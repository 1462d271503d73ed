"""A part's exact and approximate rotational symmetries."""

import re
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.nearest_equivalent import find_nearest_equivalents

MAX_SYMMETRY_ORDER = 200  # the tooth count of a large gear
_NAMED_AXES = {"x": "1,0,0", "y": "0,1,0", "z": "0,0,1"}


@dataclass(frozen=True, eq=False)
class Symmetry:
    """Rotations about the part's centre, in its own axes: the poses R and R @ rotations[i] are equivalent.

    `rotations` starts with the identity. A continuous symmetry has an `axis`; `rotations` then contains at most one
    more element, the flip that reverses the axis.

    These transforms preserve most of the surface, but not all of it:
    - x' = near_rotations[i] @ x + near_shifts[i], by decreasing overlap, one per equivalence class;
    - any rotation about `near_axis`;
    - the reflections x' = -mirror_rotations[i] @ x + mirror_shifts[i], which are listed only for a chiral part.

    A declared symmetry makes poses equivalent that look different. `exact` is then the mesh's own symmetry, which the
    views are sampled for and the near-symmetries refer to.
    """

    rotations: FloatArray = field(default_factory=lambda: np.eye(3)[None])
    axis: FloatArray | None = None
    near_rotations: FloatArray = field(default_factory=lambda: np.zeros((0, 3, 3)))
    near_axis: FloatArray | None = None
    near_shifts: FloatArray = field(default_factory=lambda: np.zeros((0, 3)))
    mirror_rotations: FloatArray = field(default_factory=lambda: np.zeros((0, 3, 3)))
    mirror_shifts: FloatArray = field(default_factory=lambda: np.zeros((0, 3)))
    exact: "Symmetry | None" = None

    @property
    def is_chiral(self) -> bool:
        """Whether the part differs from its mirror image."""
        return len(self.mirror_rotations) > 0

    def find_nearest_equivalent(self, rotation: FloatArray, reference: FloatArray) -> FloatArray:
        """Return the equivalent of `rotation` that is nearest to `reference` (3, 3), or to each of (n, 3, 3)."""
        return find_nearest_equivalents(self.rotations, self.axis, rotation, reference)

    def describe(self) -> str:
        """Return a summary for the user, such as "4-fold about z"."""
        group_order = len(self.rotations)
        if self.axis is not None:
            return f"round about {_format_axis(self.axis)}" + (", with both ends alike" if group_order > 1 else "")
        if group_order == 1:
            return "none"
        rotation_vectors = Rotation.from_matrix(self.rotations[1:]).as_rotvec()
        angles = np.linalg.norm(rotation_vectors, axis=1)
        axis_order = round(2 * np.pi / angles.min())
        description = f"{axis_order}-fold about {_format_axis(rotation_vectors[np.argmin(angles)] / angles.min())}"
        return description if group_order == axis_order else f"{description}, {group_order} equivalent poses in all"


@dataclass(frozen=True)
class DeclaredSymmetry:
    """A symmetry declared by the user: `order`-fold about `axis` in the CAD file, or continuous if `order` is 0."""

    axis: tuple[float, float, float]
    order: int = 0

    def __post_init__(self) -> None:
        if len(self.axis) != 3 or not 0 < np.linalg.norm(self.axis) < np.inf:
            raise InputError(f"The symmetry axis {self.axis} has no direction. Give three numbers, such as 0,0,1.")
        if self.order != 0 and not 2 <= self.order <= MAX_SYMMETRY_ORDER:
            raise InputError(f"A symmetry cannot be {self.order}-fold. Give 2 to {MAX_SYMMETRY_ORDER}, or 'round'.")

    @classmethod
    def parse(cls, text: str) -> "DeclaredSymmetry":
        """Parse AXIS:ORDER, such as `z:round`, `x:2` or `1,1,0:3`."""
        axis_text, _, order_text = text.lower().replace(" ", "").partition(":")
        try:
            x, y, z = map(float, _NAMED_AXES.get(axis_text, axis_text).split(","))
            order = 0 if order_text == "round" else int(order_text)
        except ValueError:
            raise InputError(
                f"{text!r} is not a symmetry. Write AXIS:ORDER, such as z:round, x:2 or 1,1,0:3."
            ) from None
        return cls((x, y, z), order)

    @property
    def direction(self) -> FloatArray:
        """`axis` as a unit vector."""
        return np.asarray(np.array(self.axis, float) / np.linalg.norm(self.axis))


def parse_declared_symmetries(text: str) -> list[DeclaredSymmetry]:
    """Parse a space-separated list of AXIS:ORDER."""
    return [DeclaredSymmetry.parse(token) for token in re.findall(r"\S[^:]*:?\s*\S*", text)]


def make_axis_rotations(axis: FloatArray, angles: FloatArray) -> FloatArray:
    """Return the rotations (n, 3, 3) about the unit vector `axis` by `angles` (n,), in radians."""
    return np.asarray(Rotation.from_rotvec(np.outer(angles, axis)).as_matrix())


def _format_axis(axis: FloatArray) -> str:
    dominant_index = int(np.argmax(np.abs(axis)))
    if abs(axis[dominant_index]) > 0.99999:
        return "xyz"[dominant_index]
    return "({:.3f}, {:.3f}, {:.3f})".format(*(axis * np.sign(axis[dominant_index])).round(3) + 0.0)
