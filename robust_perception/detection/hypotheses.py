"""Scored pose hypotheses of any of the models, and their non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.detection.feature_schema import FeatureTable
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel

DEPTH_WEIGHT = 0.25  # A translation in depth changes the image less than a lateral one.


@dataclass(frozen=True, eq=False)
class Hypotheses:
    model_indices: IntArray  # (n,)
    poses: FloatArray  # (n, 3, 4) pinhole_from_part, of the centred part
    log_odds: FloatArray  # (n,) that the pose is correct, by the presence classifier
    features: FeatureTable
    edgel_indices: Int32Array  # (n, MAX_FEATURE_COUNT) the edgel that each edge feature matched, or -1
    log_likelihood_ratios: Float32Array  # (n, MAX_FEATURE_COUNT) of each edge feature, against clutter

    def __len__(self) -> int:
        return len(self.model_indices)

    def get_pose(self, row: int) -> Pose:
        return Pose.from_matrix(self.poses[row])

    def select_rows(self, rows: IntArray | BoolArray) -> "Hypotheses":
        return Hypotheses(
            self.model_indices[rows],
            self.poses[rows],
            self.log_odds[rows],
            self.features.select_rows(rows),
            self.edgel_indices[rows],
            self.log_likelihood_ratios[rows],
        )

    @staticmethod
    def concatenate(groups: Sequence["Hypotheses"]) -> "Hypotheses":
        if len(groups) == 1:
            return groups[0]
        return Hypotheses(
            np.concatenate([group.model_indices for group in groups]),
            np.concatenate([group.poses for group in groups]),
            np.concatenate([group.log_odds for group in groups]),
            FeatureTable.concatenate([group.features for group in groups]),
            np.concatenate([group.edgel_indices for group in groups]),
            np.concatenate([group.log_likelihood_ratios for group in groups]),
        )


@kernel
def suppress_duplicates(
    poses: FloatArray, order: IntArray, radius: float, min_distance_radii: float, max_count: int
) -> IntArray:
    """Return the first `max_count` indices in `order` whose poses (n, 3, 4) are distinct from all retained before.

    The squared distance is that of the translations in part radii (`radius`, in metres), with depth scaled by
    DEPTH_WEIGHT, plus approximately that of the rotations in radians.
    """
    retained = np.empty(min(max_count, len(order)), np.int64)
    retained_count = 0
    for i in order:
        if retained_count == max_count:
            break
        is_distinct = True
        for j in retained[:retained_count]:
            depth_ratio = poses[i, 2, 3] / poses[j, 2, 3]
            dx = poses[i, 0, 3] - depth_ratio * poses[j, 0, 3]
            dy = poses[i, 1, 3] - depth_ratio * poses[j, 1, 3]
            dz = DEPTH_WEIGHT * (poses[i, 2, 3] - poses[j, 2, 3])
            squared_distance = (dx**2 + dy**2 + dz**2) / radius**2
            if squared_distance < min_distance_radii**2:
                for row in range(3):
                    for column in range(3):
                        squared_distance += 0.5 * (poses[i, row, column] - poses[j, row, column]) ** 2
                if squared_distance < min_distance_radii**2:
                    is_distinct = False
                    break
        if is_distinct:
            retained[retained_count] = i
            retained_count += 1
    return retained[:retained_count]
