"""Simulated bins, and the comparison of detections with their ground truth."""

from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera

CAMERA = demo_camera()


def make_bin(parts, count, seed, layout="spread", camera=CAMERA, **options):
    return SimulatedBin(parts, camera, DEMO_DISTANCE, count, seed=seed, layout=layout, finish="matte", **options)


def match_ground_truth(detection, ground_truth, part):
    """Return the index of the instance that the detection is within tolerance of, or None."""
    pose = part.to_centered_pose(detection.pose)
    for index, instance in enumerate(ground_truth):
        true_pose = part.to_centered_pose(instance.pose)
        if instance.part == detection.part and not exceeds_tolerance(true_pose, pose, part, Settings()):
            return index
    return None


def list_wrong_greens(result, ground_truth, part):
    return [green for green in result.greens if match_ground_truth(green, ground_truth, part) is None]


def list_reason_codes(result):
    """Return the codes of the frame and of all its detections."""
    return [reason.code for owner in (result, *result.detections) for reason in owner.reasons]
