"""The grasps that a gripper has on an isolated part, as arrays in the part's centred frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.results import Grip

GRIPS: tuple[Grip, ...] = ("outside", "inside", "surface")
OUTSIDE, INSIDE, SURFACE = range(3)  # Indices into GRIPS.


class Candidates(NamedTuple):
    """Lengths are in metres. A gap is the distance from a finger to its contact during the approach."""

    rotations: FloatArray  # (n, 3, 3) the grasp's axes, as columns
    positions: FloatArray  # (n, 3) at the maximum engagement
    engagements: FloatArray  # (n,) how far the finger tips may pass the contacts' near edge; 0 if the depth is fixed
    widths: FloatArray  # (n,) the distance between the contacts, or the diameter of the cup or magnet
    max_gaps: FloatArray  # (n,) limited by the stroke and by the part's other features
    tolerances: FloatArray  # (n, 3) the position error along +-x, +-y and +z of the grasp at which the contact is lost
    grips: IntArray  # (n,) indices into GRIPS

    def select(self, indices: IntArray) -> "Candidates":
        return Candidates(*(array[indices] for array in self))  # type: ignore[arg-type]


def concatenate_candidates(groups: Sequence[Candidates]) -> Candidates:
    return Candidates(*(np.ascontiguousarray(np.concatenate(arrays)) for arrays in zip(*groups, strict=True)))
