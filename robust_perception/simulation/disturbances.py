"""A simulated bin whose parts are swapped, flipped or covered between two images, to test tracking."""

from dataclasses import replace

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.symmetry import make_axis_rotations
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.drop_simulation import RigidBody


class DisturbedBin(SimulatedBin):
    """Each disturbance changes `truth[index]` and nothing else. `copy.copy` gives a bin to disturb independently."""

    def __copy__(self) -> "DisturbedBin":
        duplicate = object.__new__(DisturbedBin)
        vars(duplicate).update({name: list(each) if type(each) is list else each for name, each in vars(self).items()})
        return duplicate

    def swap_part(self, index: int, part: Part) -> None:
        """Put `part` at the instance's centred pose, with the instance's material."""
        self._instances[index] = replace(self._instances[index], part=part, body=self._make_body(part, 1.0))
        self._clear_caches()

    def flip_part(self, index: int, axis: FloatArray) -> None:
        """Rotate the instance by 180° about the unit vector `axis` of the part, at the same height above the floor."""
        body = self._instances[index].body
        pose = self._object_poses[index]
        flipped = Pose(pose.rotation @ make_axis_rotations(axis, np.array([np.pi]))[0], pose.translation)
        lift = _get_heights(body, pose).min() - _get_heights(body, flipped).min()
        self._object_poses[index] = Pose(flipped.rotation, flipped.translation + np.array([0, 0, lift]))
        self._clear_caches()

    def cover_part(self, index: int, cover: Part, offset: tuple[float, float]) -> None:
        """Lay the distractor `cover` on the instance, with the instance's material, `offset` metres from its centre."""
        instance = self._instances[index]
        pose = self._object_poses[index]
        body = self._make_body(cover, 1.0)
        lift = _get_heights(instance.body, pose).max() - _get_heights(body, pose).min()
        self._distractors.append(replace(instance, part=cover, body=body))
        self._object_poses.append(Pose(pose.rotation, pose.translation + np.array([*offset, lift])))
        self._drop_ranks.append(len(self._drop_ranks))
        self._clear_caches()


def _get_heights(body: RigidBody, bin_from_part: Pose) -> FloatArray:
    return bin_from_part.apply(body.contact_points)[:, 2]
