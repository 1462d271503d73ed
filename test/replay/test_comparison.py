"""`--expect` on the stored output of the first release, which has no grasps."""

from copy import deepcopy
from pathlib import Path

import pytest

from robust_perception.replay.comparison import PoseTolerance, find_differences, read_expected_records
from robust_perception.replay.run import ReplayResult
from robust_perception.simulation.parts import demo_part
from robust_perception.workcell.reference_frames import make_reference_frames

RELEASED_OUTPUT_PATH = Path(__file__).parent.parent / "fixtures" / "released_replay.jsonl"
GRASP = {"position": [0, 0, 0.5], "orientation": [0, 0, 0, 1], "opening": 0.04}
BLOCKED = {"grasps": [], "grasp_blocker": {"code": "blocked", "message": ""}}


@pytest.mark.parametrize(
    "expected_fields, actual_fields, change",
    [
        ({}, {}, None),
        ({}, {"grasps": [GRASP]}, None),
        ({"grasps": [GRASP]}, {"grasps": [GRASP, GRASP | {"opening": 0.01}]}, None),
        ({"grasps": [GRASP]}, {}, "had grasps and now has no gripper"),
        ({"grasps": [GRASP]}, BLOCKED, "had grasps and now has no grasp (blocked)"),
        ({"grasps": [GRASP]}, {"grasps": [GRASP | {"opening": 0.045}]}, "opening changed by 5.00 mm"),
        ({"grasps": [GRASP]}, {"grasps": [GRASP | {"orientation": [0, 0, 1, 1]}]}, "0.00 mm and 90.00 degrees"),
    ],
)
def test_grasps_are_compared_only_if_the_earlier_run_had_a_gripper(expected_fields, actual_fields, change):
    (expected,) = read_expected_records(RELEASED_OUTPUT_PATH).values()
    actual = deepcopy(expected)
    expected[0]["detections"][0] |= expected_fields
    actual[0]["detections"][0] |= actual_fields
    result = ReplayResult("bag", actual, make_reference_frames([demo_part()], ()))
    differences = find_differences(result, expected, PoseTolerance(1, 1))
    assert [difference.endswith(change) for difference in differences] == ([True] if change else [])
