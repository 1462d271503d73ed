"""Comparison of a replay with the saved output of an earlier one."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error, compute_symmetric_angle
from robust_perception.replay.run import FrameRecord, ReplayResult
from robust_perception.workcell.reference_frames import PartReferenceFrame

DetectionRecord = Mapping[str, Any]  # The JSON object of one detection.


@dataclass(frozen=True)
class PoseTolerance:
    """The maximum translation of a part's centre, and its maximum rotation modulo symmetry."""

    translation_mm: float
    rotation_deg: float

    def describe_excess(self, distance_m: float, angle_rad: float) -> str:
        """Return the motion as text, or "" if it is within the tolerance."""
        distance_mm, angle_deg = 1000 * distance_m, np.degrees(angle_rad)
        if distance_mm <= self.translation_mm and angle_deg <= self.rotation_deg:
            return ""
        return f"moved by {distance_mm:.2f} mm and {angle_deg:.2f} degrees"


def read_expected_records(path: Path) -> dict[str, list[FrameRecord]]:
    """Read the JSON lines of an earlier replay, grouped by bag name."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Give the saved output of an earlier replay.") from None
    records_by_bag = defaultdict(list)
    for line_number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            _validate_record(record)
        except (ValueError, KeyError, TypeError, IndexError, AttributeError):
            raise InputError(
                f"Line {line_number} of {path} is not a frame record of replay. Save replay's output again."
            ) from None
        records_by_bag[str(record.get("bag", ""))].append(record)
    if not records_by_bag:
        raise InputError(
            f"{path} is empty. Save an earlier replay's output in it, and redirect this replay's to another file."
        )
    return dict(records_by_bag)


def select_expected_records(
    bag_name: str, expected: dict[str, list[FrameRecord]], is_only_bag: bool
) -> list[FrameRecord]:
    """Return the expected records of a bag, or an empty list.

    A moved bag is matched by its base name, if that is unique. If both replays have one bag, any name matches.
    """
    if bag_name in expected:
        return expected[bag_name]
    if is_only_bag and len(expected) == 1:
        return next(iter(expected.values()))
    matching_names = [name for name in expected if Path(name).name == Path(bag_name).name]
    return expected[matching_names[0]] if len(matching_names) == 1 else []


def find_differences(result: ReplayResult, expected: list[FrameRecord], tolerance: PoseTolerance) -> list[str]:
    """Return one message for each frame that differs from `expected`, is unexpected or is missing."""
    actual_by_key = _index_by_stamp(result.frame_records)
    expected_by_key = _index_by_stamp(expected)
    differences = []
    for frame_index, (key, actual) in enumerate(actual_by_key.items()):
        changes = ["not expected"]
        if key in expected_by_key:
            changes = list(_compare_records(expected_by_key[key], actual, result.reference_frames, tolerance))
        if changes:
            differences.append(f"frame {frame_index} (stamp {key[0]}): {'; '.join(changes)}")
    differences += [f"the frame with stamp {key[0]} is missing" for key in expected_by_key if key not in actual_by_key]
    return differences


def format_status(record: FrameRecord) -> str:
    """Return the frame's light, and for red also its first reason code."""
    return f"red ({record['reasons'][0]['code']})" if record["light"] == "red" else str(record["light"])


def _validate_record(record: FrameRecord) -> None:
    """Access every field that the comparison reads, so that a malformed record raises here."""
    int(record["stamp"])
    format_status(record)
    for detection in record["detections"]:
        hash((detection["part"], detection["light"]))
        for source in (detection, *detection.get("grasps", [])):
            np.asarray_chkfinite(_parse_pose(source).apply(np.ones(3)))
        for grasp in detection.get("grasps", []):
            float(grasp["opening"])
        _format_grasp_status(detection)


def _index_by_stamp(records: list[FrameRecord]) -> dict[tuple[int, int], FrameRecord]:
    """Key the records by (stamp, occurrence number), because stamps repeat after a time reset."""
    occurrence_counts = Counter[int]()
    records_by_key = {}
    for record in records:
        stamp_ns = int(record["stamp"])
        occurrence_counts[stamp_ns] += 1
        records_by_key[stamp_ns, occurrence_counts[stamp_ns]] = record
    return records_by_key


def _compare_records(
    expected: FrameRecord,
    actual: FrameRecord,
    reference_frames: Mapping[str, PartReferenceFrame],
    tolerance: PoseTolerance,
) -> Iterator[str]:
    """Yield the differences of one frame. Detections of the same part and light are paired by minimum distance."""
    if format_status(expected) != format_status(actual):
        yield f"{format_status(expected)} became {format_status(actual)}"
        return
    if expected.get("frame_id", actual["frame_id"]) != actual["frame_id"]:
        yield f"the frame '{expected['frame_id']}' became '{actual['frame_id']}'"
        return
    expected_groups = _group_detections(expected)
    actual_groups = _group_detections(actual)
    for part_name, light in expected_groups | actual_groups:
        expected_group = expected_groups[part_name, light]
        actual_group = actual_groups[part_name, light]
        if len(expected_group) != len(actual_group):
            yield f"{len(expected_group)} {light} {part_name} became {len(actual_group)}"
            continue
        for change in _compare_detections(reference_frames[part_name], expected_group, actual_group, tolerance):
            yield f"a {light} {part_name} {change}"


def _group_detections(record: FrameRecord) -> defaultdict[tuple[str, str], list[DetectionRecord]]:
    """Return a frame's detections by (part name, light)."""
    groups = defaultdict(list)
    for detection in record["detections"]:
        groups[detection["part"], detection["light"]].append(detection)
    return groups


def _parse_pose(source: Mapping[str, Any]) -> Pose:
    return Pose.from_quaternion(source["position"], source["orientation"])


def _compare_detections(
    reference_frame: PartReferenceFrame,
    expected: list[DetectionRecord],
    actual: list[DetectionRecord],
    tolerance: PoseTolerance,
) -> Iterator[str]:
    """Pair the detections by minimum total distance, and yield the change of each pair that differs."""
    expected_poses = [reference_frame.to_centered_pose(_parse_pose(detection)) for detection in expected]
    actual_poses = [reference_frame.to_centered_pose(_parse_pose(detection)) for detection in actual]
    distances = cdist([pose.translation for pose in expected_poses], [pose.translation for pose in actual_poses])
    symmetry = reference_frame.part.symmetry
    for row, column in zip(*linear_sum_assignment(distances), strict=True):
        angle_rad = compute_symmetric_angle(symmetry, expected_poses[row].rotation, actual_poses[column].rotation)
        change = tolerance.describe_excess(distances[row, column], float(angle_rad))
        if change := change or _compare_grasps(expected[row], actual[column], tolerance):
            yield change


def _compare_grasps(expected: DetectionRecord, actual: DetectionRecord, tolerance: PoseTolerance) -> str:
    """Return the change of the best grasp, or "". An earlier run without a gripper expects nothing."""
    if "grasps" not in expected:
        return ""
    if _format_grasp_status(expected) != _format_grasp_status(actual):
        return f"had {_format_grasp_status(expected)} and now has {_format_grasp_status(actual)}"
    if not expected["grasps"]:
        return ""
    expected_grasp, actual_grasp = expected["grasps"][0], actual["grasps"][0]
    error = compute_pose_error(_parse_pose(expected_grasp), _parse_pose(actual_grasp))
    if change := tolerance.describe_excess(float(np.linalg.norm(error[:3])), float(np.linalg.norm(error[3:]))):
        return f"has a best grasp that {change}"
    opening_change_mm = 1000 * (actual_grasp["opening"] - float(expected_grasp["opening"]))
    if abs(opening_change_mm) > tolerance.translation_mm:
        return f"has a best grasp whose opening changed by {opening_change_mm:.2f} mm"
    return ""


def _format_grasp_status(detection: DetectionRecord) -> str:
    if detection.get("grasps"):
        return "grasps"
    return f"no grasp ({detection['grasp_blocker']['code']})" if "grasp_blocker" in detection else "no gripper"
