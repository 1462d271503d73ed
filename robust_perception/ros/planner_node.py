"""An example planner that empties a bin. Replace `pick`, `move_camera` and `shake` with your robot's motions."""

import json
import sys
from typing import Any

from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from rclpy.task import Future
from std_msgs.msg import Bool, Empty
from std_srvs.srv import Trigger

from robust_perception.ros.node_runner import run_node

POLL_PERIOD_S = 0.1


class Planner(Node):  # type: ignore[misc]
    """A pick or a shake is expected to end with the camera at its initial pose."""

    def __init__(self) -> None:
        super().__init__("planner")
        self.exit_status: int | None = None
        self.clearance_mm = self.declare_parameter("clearance_mm", 5.0).value  # The tolerance if there is no gripper.
        self.max_retry_count = self.declare_parameter("retries", 2).value  # Extra views before a shake.
        self.max_shake_count = self.declare_parameter("shakes", 5).value  # Consecutive shakes before exiting.
        self.retry_count = 0
        self.shake_count = 0
        self.is_busy = False
        self.recognize_client = self.create_client(Trigger, "recognizer/recognize")
        self.add_view_client = self.create_client(Trigger, "recognizer/add_view")
        self.shake_client = self.create_client(Trigger, "bin/shake")
        self.pick_publisher = self.create_publisher(PoseStamped, "bin/pick", 10)
        self.grasp_publisher = self.create_publisher(PoseStamped, "bin/grasp", 10)
        self.move_publisher = self.create_publisher(PoseStamped, "camera/move", 10)
        self.create_subscription(Bool, "bin/picked", self.on_picked, 10)
        self.create_subscription(Empty, "camera/moved", self.resume, 10)
        self.create_timer(POLL_PERIOD_S, self.request_recognition)

    def request_recognition(self) -> None:
        """~/recognize discards the earlier views, and ~/add_view fuses the new one with them."""
        has_moved = self.retry_count and self.move_publisher.get_subscription_count()
        client = self.add_view_client if has_moved else self.recognize_client
        can_pick = self.pick_publisher.get_subscription_count() or self.grasp_publisher.get_subscription_count()
        if not self.is_busy and can_pick and self.shake_client.service_is_ready() and client.service_is_ready():
            self.is_busy = True
            client.call_async(Trigger.Request()).add_done_callback(self.select_action)

    def select_action(self, future: Future) -> None:
        frame = json.loads(future.result().message)
        pickable = list(filter(self.is_pickable, frame["detections"]))
        red_reason = frame["reasons"][0]["code"] if frame["light"] == "red" else None
        can_move = self.move_publisher.get_subscription_count()
        if pickable:
            self.pick(frame, pickable[0])
        elif red_reason == "not_ready":
            self.resume()
        elif red_reason == "nothing_found" and not self.retry_count:
            self.request_exit(0, "The bin is empty.")
        elif red_reason == "fault":
            self.request_exit(1, " ".join(reason["message"] for reason in frame["reasons"]))
        elif red_reason or self.retry_count == self.max_retry_count or (can_move and "next_view" not in frame):
            self.shake()
        elif can_move:
            self.move_camera(frame)
        else:  # A fixed camera can only take another frame.
            self.retry_count += 1
            self.resume()

    def is_pickable(self, detection: dict[str, Any]) -> bool:
        """With a gripper, each green has the key `grasps`, and those already allow for its error bound."""
        if "grasps" in detection:
            return bool(detection["grasps"])
        return bool(detection["light"] == "green" and detection["error_bound_mm"] <= self.clearance_mm)

    def pick(self, frame: dict[str, Any], detection: dict[str, Any]) -> None:
        label = f"{detection['part']} {detection['id']}"
        self.get_logger().info(f"Picking {label}, with an error bound of {detection['error_bound_mm']:.1f} mm.")
        if "grasps" in detection:  # A real gripper first opens to the grasp's `opening`.
            self.grasp_publisher.publish(make_goal(frame, detection["grasps"][0]))
        else:
            self.pick_publisher.publish(make_goal(frame, detection))

    def on_picked(self, success: Bool) -> None:
        if success.data:
            self.retry_count = 0
            self.shake_count = 0
            self.resume()
        else:
            self.request_exit(1, "The pick failed: the gripper holds no part.")

    def move_camera(self, frame: dict[str, Any]) -> None:
        self.get_logger().info("Moving the camera to the next view.")
        self.retry_count += 1
        self.move_publisher.publish(make_goal(frame, frame["next_view"]))

    def shake(self) -> None:
        if self.shake_count == self.max_shake_count:
            self.request_exit(1, f"No graspable part after {self.shake_count} shakes. Inspect the bin.")
            return
        self.get_logger().info("Shaking the bin.")
        self.retry_count = 0
        self.shake_count += 1
        self.shake_client.call_async(Trigger.Request()).add_done_callback(self.resume)

    def resume(self, _: object = None) -> None:
        self.is_busy = False

    def request_exit(self, exit_status: int, message: str) -> None:
        self.get_logger().info(message)
        self.exit_status = exit_status


def make_goal(frame: dict[str, Any], pose: dict[str, Any]) -> PoseStamped:
    """Convert a detection, a grasp or the next view of the JSON record `frame`."""
    goal = PoseStamped()
    goal.header.frame_id = frame["frame_id"]
    goal.header.stamp.sec, goal.header.stamp.nanosec = divmod(frame["stamp"], 10**9)
    position = goal.pose.position
    position.x, position.y, position.z = pose["position"]
    orientation = goal.pose.orientation
    orientation.x, orientation.y, orientation.z, orientation.w = pose["orientation"]
    return goal


def main() -> int:
    return run_node(Planner)


if __name__ == "__main__":
    sys.exit(main())
