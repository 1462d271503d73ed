"""The example planner and the demo, with the simulated camera."""

import numpy as np
from node_harness import TIMEOUT_S, get_values
from std_srvs.srv import Trigger
from workcell_fixtures import compute_normalized_error, parse_pose, render_image

from robust_perception.cli.main import main
from robust_perception.io.images import read_image
from robust_perception.ros.demo import empty_bin_through_nodes
from robust_perception.simulation.parts import DEMO_GRIPPER
from robust_perception.workcell.stamps import get_stamp_ns

PART_COUNT = 5


def test_planner_empties_bin_with_correct_picks(harness):
    harness.subscribe("geometry_msgs/msg/PoseArray", "bin/truth")
    harness.start_node("camera_node", {"parts": PART_COUNT, "rate": 10.0})
    harness.start_recognizer(trigger_only=True)
    ground_truth_arrays = harness.received["bin/truth"]
    harness.wait_until(lambda: ground_truth_arrays and harness.node.count_subscribers(f"{harness.namespace}/bin/pick"))
    harness.subscribe("geometry_msgs/msg/PoseStamped", "bin/pick")
    planner = harness.start_node("planner_node", {"shakes": 30})
    for remaining_count in reversed(range(PART_COUNT)):
        harness.wait_until(
            lambda remaining_count=remaining_count: len(ground_truth_arrays[-1].poses) <= remaining_count
        )
    harness.wait_until(lambda: planner.poll() is not None and harness.received["bin/pick"])
    assert planner.returncode == 0 and "The bin is empty." in harness.read_log()
    assert harness.read_log().count("Picking") == PART_COUNT  # Only a pick within the tolerance removes a part.
    for pick in harness.received["bin/pick"]:
        ground_truth = [array for array in ground_truth_arrays if get_stamp_ns(array) <= get_stamp_ns(pick)][-1]
        assert compute_normalized_error(parse_pose(pick.pose), list(map(parse_pose, ground_truth.poses))) < 0.1


def test_planner_empties_bin_with_a_gripper(make_harness, demo_model_path, message_environment, monkeypatch, capfd):
    for name, value in message_environment.items():
        monkeypatch.setenv(name, value)
    assert empty_bin_through_nodes(demo_model_path, {"parts": 3, "rate": 2.0}, DEMO_GRIPPER)
    assert capfd.readouterr().err.count("Picking") == 3


def test_planner_fuses_the_next_view_before_it_shakes(harness, message_environment):
    harness.subscribe("geometry_msgs/msg/PoseStamped", "camera/move")
    camera_parameters = {"parts": PART_COUNT, "seed": 4, "rate": 2.0, "publish_tf": True}
    harness.start_node("camera_node", camera_parameters, {"/tf": "tf"}, message_environment)
    harness.start_recognizer(message_environment, trigger_only=True, target_frame="world", tolerance_mm=0.01)
    planner = harness.start_node("planner_node", {"retries": 1, "shakes": 0})
    statuses = harness.received["recognizer/status"]
    harness.wait_until(lambda: planner.poll() is not None)
    assert "after 0 shakes" in harness.read_log()
    harness.wait_until(lambda: get_values(statuses[-1].status[0])["views"] == "2")
    assert [goal.header.frame_id for goal in harness.received["camera/move"]] == ["world"]


def test_planner_shakes_without_graspable_part_and_exits_on_fault(harness):
    shake_requests = []
    harness.node.create_service(
        Trigger, "bin/shake", lambda request, response: shake_requests.append(request) or response
    )
    harness.subscribe("geometry_msgs/msg/PoseStamped", "bin/pick")
    harness.start_recognizer(trigger_only=True, settle_time=0, stamp_delay=0)
    harness.wait_until(lambda: harness.call_recognize(harness.publish_image)[0])
    planner = harness.start_node("planner_node", {"clearance_mm": 0.01, "retries": 1, "shakes": 2})
    harness.wait_until(lambda: planner.poll() is not None, harness.publish_image)
    assert (planner.returncode, len(shake_requests), harness.received["bin/pick"]) == (1, 2, [])
    assert "after 2 shakes" in harness.read_log()
    planner = harness.start_node("planner_node", {})
    depth = np.full(render_image().shape[:2], 0.5, "<f4")
    fields = {"encoding": "32FC1", "step": depth[0].nbytes, "data": depth.view(np.uint8).ravel()}
    harness.wait_until(lambda: planner.poll() is not None, lambda: harness.publish_image(**fields))
    assert planner.wait(TIMEOUT_S) == 1 and len(shake_requests) == 2 and "depth" in harness.read_log().splitlines()[-1]


def test_demo_runs_through_ros_nodes(make_harness, tmp_path, capsys):
    assert main(["demo", "--ros", "--out", str(tmp_path)]) == 0
    assert "GREEN" in capsys.readouterr().out
    first, second = (read_image(tmp_path / f"overlay_{number}.png") for number in (1, 2))
    assert first.shape == (*render_image().shape, 3) and np.abs(first - second.astype(int)).mean() > 1
