"""The reason why a green detection has no grasp."""

import numpy as np

from robust_perception.array_types import IntArray
from robust_perception.grasping.collision import BIN, MEASURED, UNKNOWN
from robust_perception.grasping.selection import TILT, UNCERTAINTY, UNTESTED
from robust_perception.results import Reason

NO_CANDIDATE_REASON = Reason(
    "grasp_no_fit", "The gripper fits nowhere on this part. Change the gripper, or list grasps in its file."
)
OTHER_PART_REASON = Reason("grasp_other_part", "Another part blocks the gripper. Pick that first, or shake the bin.")
OWN_PART_REASON = Reason(
    "grasp_unknown_space",
    "The part hides the space that the gripper needs, or fills it within its error bound. Look from another side.",
)
REASONS_BY_CAUSE = {
    TILT: Reason("grasp_tilt", "Every approach is tilted by more than max_tilt_deg. Raise it, or shake the bin."),
    UNCERTAINTY: Reason(
        "grasp_uncertainty", "The pose's error bound exceeds what the contacts allow. Add depth or another view."
    ),
    BIN: Reason("grasp_bin", "The bin's wall or floor blocks the gripper. Shake the bin, or use longer fingers."),
    MEASURED: Reason(
        "grasp_obstacle", "A surface in the depth image blocks the gripper. Pick other parts first, or shake the bin."
    ),
    UNKNOWN: Reason(
        "grasp_unknown_space", "The gripper needs space that no view shows to be free. Add depth or another view."
    ),
}


def describe_blocker(causes: IntArray, target_label: int) -> Reason:
    """Return the commonest rejection cause of the candidates that passed the most tests."""
    if not len(causes):
        return NO_CANDIDATE_REASON
    obstacle_labels = causes[(causes != TILT) & (causes != UNCERTAINTY) & (causes != UNTESTED)]
    if not len(obstacle_labels):
        return REASONS_BY_CAUSE[TILT if np.all(causes == TILT) else UNCERTAINTY]
    labels, counts = np.unique(obstacle_labels, return_counts=True)
    label = int(labels[np.argmax(counts)])
    return OWN_PART_REASON if label == target_label else REASONS_BY_CAUSE.get(label, OTHER_PART_REASON)
