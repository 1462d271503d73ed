"""The node's inputs: images, depth, their calibrations and TF."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic, monotonic_ns
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile

from robust_perception.errors import InputError
from robust_perception.ros.conversion import get_message_class
from robust_perception.ros.input_topics import get_message_types, is_remapped, resolve_cameras
from robust_perception.ros.parameters import get_reliability
from robust_perception.ros.subscription import AdaptiveQosSubscription
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.report import Frame, FrameRejectedError, FrameSet
from robust_perception.workcell.stamps import SECOND_NS, get_stamp_ns, to_nanoseconds
from robust_perception.workcell.synchronizer import FrameSynchronizer
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, POINT_CLOUD_TYPE, TF_MESSAGE_TYPE
from robust_perception.workcell.transforms import TransformBuffer

TF_QUEUE_DEPTH = 100  # The depth that tf2's listener uses.


@dataclass(frozen=True, eq=False)
class ReceivedFrame:
    frame_set: FrameSet
    stamp_time_ns: int  # The earliest stamp on the node's clock. An unvalidated stamp is replaced by its arrival.
    receive_time: float  # Monotonic seconds.


class CameraSubscriber:
    """Validates the stamps, groups the messages into frame sets and passes those to `on_frame`.

    `is_requested` tells whether a stamp follows a pending request. Such a frame is not too old, however long the
    camera took to deliver it.
    """

    def __init__(
        self,
        node: Any,
        configuration: Configuration,
        transforms: TransformBuffer,
        on_frame: Callable[[ReceivedFrame], None],
        is_requested: Callable[[int], bool],
    ) -> None:
        self.cameras = resolve_cameras(node, configuration)
        self.subscriptions: list[AdaptiveQosSubscription] = []
        self._node = node
        self._transforms = transforms
        self._on_frame = on_frame
        self._is_requested = is_requested
        self._synchronizer = FrameSynchronizer(self.cameras, configuration.cell, is_live=True)
        self._max_age_ns = to_nanoseconds(configuration.node.max_age)
        self._last_stamps_ns: dict[str, int] = {}  # By topic.
        self._message_classes: dict[str, type] = {}  # By topic: that of the first message.
        self._tf_subscriptions = _subscribe_to_tf(node, configuration, transforms)
        message_types = {topic: types for camera in self.cameras for topic, types in get_message_types(camera).items()}
        for topic, types in message_types.items():
            self._subscribe(topic, types, topic)
        if configuration.cell.use_depth and not (is_remapped(node, "depth") or is_remapped(node, "points")):
            self._subscribe(node.resolve_topic_name("points"), (POINT_CLOUD_TYPE,), self.cameras[0].depth)

    @property
    def camera_info(self) -> Any | None:
        """The latest CameraInfo of the first camera that has one."""
        camera_infos = (self._synchronizer.camera_infos.get(camera.camera_info) for camera in self.cameras)
        return next(filter(None, camera_infos), None)

    def poll_inputs(self) -> None:
        """Adapt the QoS, and pass on the frame sets that have timed out."""
        for subscription in self.subscriptions:
            subscription.update_qos()
        self._dispatch_frame_sets()

    def close(self) -> None:
        for subscription in self.subscriptions:
            subscription.close()
        for tf_subscription in self._tf_subscriptions:
            self._node.destroy_subscription(tf_subscription)

    def _subscribe(self, topic: str, message_types: tuple[str, ...], synchronizer_topic: str) -> None:
        is_camera_info = CAMERA_INFO_TYPE in message_types
        callback = partial(self._on_message, synchronizer_topic, is_camera_info)
        reliability = get_reliability(self._node, topic)
        self.subscriptions.append(
            AdaptiveQosSubscription(self._node, message_types, topic, callback, reliability, is_camera_info)
        )

    def _on_message(self, topic: str, is_camera_info: bool, message: Any) -> None:
        if self._message_classes.setdefault(topic, type(message)) is not type(message):
            return  # Both `depth` and `points` are published.
        now_ns = self._node.get_clock().now().nanoseconds
        error = None
        if not is_camera_info:
            stamp_ns = get_stamp_ns(message)
            last_stamp_ns = self._last_stamps_ns.get(topic)
            self._last_stamps_ns[topic] = stamp_ns
            if self._max_age_ns:
                error = self._check_stamp(stamp_ns, last_stamp_ns, now_ns)
            elif last_stamp_ns is not None and stamp_ns < last_stamp_ns:  # A looped bag without use_sim_time.
                self._transforms.rewind(stamp_ns)
        self._synchronizer.add_message(topic, message, now_ns, error, monotonic_ns())
        self._dispatch_frame_sets()

    def _dispatch_frame_sets(self) -> None:
        for frame_set in self._synchronizer.pop_frame_sets(monotonic_ns()):
            stamp_time_ns = min(map(self._get_stamp_time_ns, frame_set.frames))
            self._on_frame(ReceivedFrame(frame_set, stamp_time_ns, monotonic()))

    def _get_stamp_time_ns(self, frame: Frame) -> int:
        assert frame.arrival_ns is not None
        if frame.error or not self._max_age_ns:
            return frame.arrival_ns
        return min(frame.arrival_ns, frame.stamp_ns, get_stamp_ns(frame.depth.message if frame.depth else frame.image))

    def _check_stamp(self, stamp_ns: int, last_stamp_ns: int | None, now_ns: int) -> FrameRejectedError | None:
        offset_ns = abs(now_ns - stamp_ns)
        if offset_ns > self._max_age_ns and not (stamp_ns < now_ns and self._is_requested(stamp_ns)):
            code = "image_too_old" if stamp_ns < now_ns else "image_from_future"
            direction = "old" if stamp_ns < now_ns else "ahead of this node's clock"
            remedy = "Synchronise the clocks, set use_sim_time for a bag, or raise max_age (0 disables the check)."
            message = f"The image is {offset_ns / SECOND_NS:.2f} s {direction}. {remedy}"
            return FrameRejectedError("fault", code, message)
        if stamp_ns == last_stamp_ns:
            message = "The image has the same stamp as the previous one. Check for a frozen camera."
            return FrameRejectedError("fault", "repeated_stamp", message)
        return None


def _subscribe_to_tf(node: Any, configuration: Configuration, transforms: TransformBuffer) -> list[Any]:
    requires_tf = configuration.cell.fixed_frame or configuration.node.cameras
    if not (requires_tf or configuration.cell.uses_tf):
        return []
    try:
        message_class = get_message_class(TF_MESSAGE_TYPE)
    except ImportError:
        if not requires_tf:  # Depth in the image's own frame needs no transform.
            return []
        raise InputError(
            "target_frame, bin_frame and cameras require the package tf2_msgs. Install it with rosdep."
        ) from None

    def on_tf_message(message: Any, static: bool) -> None:
        transforms.add_transforms(message.transforms, static)

    latched_qos = QoSProfile(depth=TF_QUEUE_DEPTH, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    return [
        node.create_subscription(message_class, "/tf", partial(on_tf_message, static=False), TF_QUEUE_DEPTH),
        node.create_subscription(message_class, "/tf_static", partial(on_tf_message, static=True), latched_qos),
    ]
