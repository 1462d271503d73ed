"""The `simulated_camera` node: a camera above a simulated bin, with the interfaces that a planner needs."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseArray, PoseStamped
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from scipy.spatial import ConvexHull
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool, Empty
from std_srvs.srv import Trigger

from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error
from robust_perception.geometry.symmetry import parse_declared_symmetries
from robust_perception.io.cad import load_part
from robust_perception.ros.conversion import get_message_class, to_ros_message
from robust_perception.ros.node_runner import run_node
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_FRAME_ID, compute_demo_distance, demo_camera, demo_part
from robust_perception.workcell import messages
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, TF_MESSAGE_TYPE
from robust_perception.workcell.transforms import QUATERNION_NORM_TOLERANCE

PICK_SETTINGS = Settings()  # A pick fails if its pose error exceeds the default tolerance.
MAX_GRASP_DISTANCE_DIAMETERS = 0.1  # From the grasp's origin to the part's convex hull.
WORLD_FRAME_ID = "world"  # The camera's initial frame.
TF_PERIOD_S = 0.05
IMAGE_QUEUE_DEPTH = 5  # With 1, the next frame replaces one whose fragments are still being retransmitted.


class SimulatedCamera(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("simulated_camera")
        instance_count = self._declare_read_only(
            "parts", 8, "Number of parts in the bin", integer_range=[IntegerRange(to_value=100)]
        )
        seed = self._declare_read_only(
            "seed", 0, "Random seed of the pile and the lighting", integer_range=[IntegerRange(to_value=2**31)]
        )
        rate_range = FloatingPointRange(from_value=0.1, to_value=100.0)
        rate_hz = self._declare_read_only("rate", 5.0, "Frames per second", floating_point_range=[rate_range])
        mesh = self._declare_read_only("mesh", "", "The part's CAD file; empty: the bundled part")
        units = self._declare_read_only("units", "", "Mesh units: m, cm, mm or in; only for STL, OBJ and PLY")
        symmetry = self._declare_read_only("symmetry", "", "Rotations of the mesh that a pick treats as equivalent")
        publish_tf = self._declare_read_only("publish_tf", False, "Publish the camera's pose in the frame world")
        declared_symmetries = parse_declared_symmetries(symmetry)
        self._part = load_part(Path(mesh).expanduser(), units, declared_symmetries) if mesh else demo_part()
        self._camera = demo_camera()
        self._bin = SimulatedBin([self._part], self._camera, compute_demo_distance(self._part), instance_count, seed)
        self._image_publisher = self.create_publisher(Image, "camera/image_raw", IMAGE_QUEUE_DEPTH)
        self._camera_info_publisher = self.create_publisher(CameraInfo, "camera/camera_info", 1)
        self._depth_publisher = self.create_publisher(Image, "camera/depth/image_raw", IMAGE_QUEUE_DEPTH)
        self._depth_info_publisher = self.create_publisher(CameraInfo, "camera/depth/camera_info", 1)
        self._moved_publisher = self.create_publisher(Empty, "camera/moved", 10)
        self._world_from_camera = Pose.identity()
        self._tf_publisher = self._create_tf_publisher() if publish_tf else None
        self._ground_truth_publisher = self.create_publisher(PoseArray, "bin/truth", 1)
        self._picked_publisher = self.create_publisher(Bool, "bin/picked", 10)
        self.create_subscription(PoseStamped, "bin/pick", self._on_pick, 10)
        self.create_subscription(PoseStamped, "bin/grasp", self._on_grasp, 10)
        self.create_subscription(PoseStamped, "camera/move", self._on_move, 10)
        self.create_service(Trigger, "bin/shake", self._on_shake)
        self.create_timer(1 / rate_hz, self._publish_frame)

    def _declare_read_only(self, name: str, default: Any, description: str, **ranges: Any) -> Any:
        """Declare a read-only parameter and return its value."""
        try:
            descriptor = ParameterDescriptor(description=description, read_only=True, **ranges)
            return self.declare_parameter(name, default, descriptor).value
        except ParameterException as error:
            raise InputError(str(error)) from None

    def _create_tf_publisher(self) -> Any:
        try:
            message_class = get_message_class(TF_MESSAGE_TYPE)
        except ImportError:
            raise InputError("publish_tf requires the package tf2_msgs. Install it with rosdep.") from None
        self.create_timer(TF_PERIOD_S, self._publish_transform)
        return self.create_publisher(message_class, "/tf", 100)

    def _publish_transform(self) -> None:
        if self._tf_publisher:
            sample = [*self._world_from_camera.translation, *self._world_from_camera.quaternion]
            stamp_ns = self.get_clock().now().nanoseconds
            transform = messages.build_transform(stamp_ns, WORLD_FRAME_ID, DEMO_FRAME_ID, sample)
            self._tf_publisher.publish(to_ros_message(TF_MESSAGE_TYPE, {"transforms": [transform]}))

    def _publish_frame(self) -> None:
        pixels = self._bin.photograph(self._world_from_camera)
        has_depth_subscriber = self._depth_publisher.get_subscription_count()
        depth = self._bin.measure_depth(self._world_from_camera) if has_depth_subscriber else None
        poses = [self._world_from_camera.inverse() @ instance.pose for instance in self._bin.truth]
        stamp_ns = self.get_clock().now().nanoseconds
        camera_info = to_ros_message(
            CAMERA_INFO_TYPE, messages.build_camera_info(stamp_ns, DEMO_FRAME_ID, self._camera)
        )
        self._camera_info_publisher.publish(camera_info)
        self._depth_info_publisher.publish(camera_info)
        self._image_publisher.publish(to_ros_message(IMAGE_TYPE, messages.build_image(stamp_ns, DEMO_FRAME_ID, pixels)))
        if depth is not None:
            depth_image = messages.build_depth_image(stamp_ns, DEMO_FRAME_ID, depth)
            self._depth_publisher.publish(to_ros_message(IMAGE_TYPE, depth_image))
        ground_truth = {
            "header": messages.build_header(stamp_ns, DEMO_FRAME_ID),
            "poses": list(map(messages.build_pose, poses)),
        }
        self._ground_truth_publisher.publish(to_ros_message("geometry_msgs/msg/PoseArray", ground_truth))

    def _parse_goal(self, goal: Any) -> Pose | None:
        """Return a PoseStamped in the world frame, or None if it is not a rigid transform."""
        position = np.array([getattr(goal.pose.position, axis) for axis in "xyz"])
        quaternion = np.array([getattr(goal.pose.orientation, axis) for axis in "xyzw"])
        if not (np.isfinite(position).all() and abs(np.linalg.norm(quaternion) - 1) < QUATERNION_NORM_TOLERANCE):
            return None
        pose = Pose.from_quaternion(position, quaternion)
        return pose if goal.header.frame_id == WORLD_FRAME_ID else self._world_from_camera @ pose

    def _on_pick(self, goal: Any) -> None:
        errors = []
        if world_from_cad := self._parse_goal(goal):
            pose = self._part.to_centered_pose(world_from_cad)
            errors = [
                compute_normalized_pose_error(true_pose, pose, self._part, PICK_SETTINGS)
                for true_pose in self._get_centered_poses()
            ]
        self._remove_nearest_instance(errors)

    def _on_grasp(self, goal: Any) -> None:
        """The gripper takes the instance at its origin. Collisions are not simulated."""
        errors = []
        if world_from_grasp := self._parse_goal(goal):
            planes = ConvexHull(self._part.hull).equations
            points = [pose.inverse().apply(world_from_grasp.translation) for pose in self._get_centered_poses()]
            max_distance = MAX_GRASP_DISTANCE_DIAMETERS * self._part.diameter
            errors = [float((planes @ np.append(point, 1)).max()) / max_distance for point in points]
        self._remove_nearest_instance(errors)

    def _get_centered_poses(self) -> list[Pose]:
        return [self._part.to_centered_pose(instance.pose) for instance in self._bin.truth]

    def _remove_nearest_instance(self, errors: list[float]) -> None:
        """`errors` has each instance's error in tolerances."""
        success = min(errors, default=np.inf) <= 1
        if success:
            self._bin.remove(int(np.argmin(errors)))
            self._bin.settle()
        self._move_camera(Pose.identity())
        self._picked_publisher.publish(Bool(data=success))

    def _on_move(self, goal: Any) -> None:
        self._move_camera(self._parse_goal(goal) or self._world_from_camera)
        self._moved_publisher.publish(Empty())

    def _move_camera(self, world_from_camera: Pose) -> None:
        self._world_from_camera = world_from_camera
        self._publish_transform()

    def _on_shake(self, _: Any, response: Any) -> Any:
        self._bin.shake()
        self._move_camera(Pose.identity())
        response.success = True
        return response


def main() -> int:
    return run_node(SimulatedCamera)


if __name__ == "__main__":
    sys.exit(main())
