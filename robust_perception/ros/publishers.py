"""The node's result publishers."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.qos_overriding_options import QoSOverridingOptions

from robust_perception.geometry.part import Part
from robust_perception.ros.conversion import get_message_class, to_ros_message
from robust_perception.workcell import messages
from robust_perception.workcell.collision_objects import COLLISION_OBJECT_TYPE, CollisionObjectBuilder
from robust_perception.workcell.reference_frames import PartReferenceFrame
from robust_perception.workcell.report import FrameResult
from robust_perception.workcell.topics import STRING_TYPE, TF_MESSAGE_TYPE, Topic, make_result_topics

QUEUE_DEPTH = 10  # Messages buffered for a slow subscriber.
COLLISION_OBJECT_QUEUE_DEPTH = 500  # A frame has one message per part.


class ResultPublisher:
    """One publisher per result topic. Topics whose message package is not installed are skipped with a warning."""

    def __init__(self, node: Any, publish_tf: bool) -> None:
        self._node = node
        self._publishers: list[tuple[Topic, Any]] = []
        # Earlier parts stay in both mappings, because the worker may be publishing a result of theirs.
        self._parts: dict[str, Part] = {}
        self._reference_frames: dict[str, PartReferenceFrame] = {}
        topics = make_result_topics(self._parts)
        prefix = node.get_fully_qualified_name().lstrip("/")
        if publish_tf:
            topics.insert(0, Topic("/tf", TF_MESSAGE_TYPE, partial(messages.build_tf_message, prefix=prefix)))
        skipped_topics = []
        for topic in topics:
            if publisher := self._try_create_publisher(topic.message_type, topic.name, QUEUE_DEPTH):
                self._publishers.append((topic, publisher))
            else:
                skipped_topics.append(topic)
        if skipped_topics:
            packages = " and ".join(sorted({topic.message_type.split("/")[0] for topic in skipped_topics}))
            names = ", ".join(topic.name for topic in skipped_topics)
            node.get_logger().warning(f"Not publishing {names}: install {packages} to enable them.")
        self._object_builder = CollisionObjectBuilder(prefix, to_ros_message)
        self._object_publisher = self._try_create_publisher(
            COLLISION_OBJECT_TYPE, "~/collision_objects", COLLISION_OBJECT_QUEUE_DEPTH
        )
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self._symmetry_publisher = node.create_publisher(get_message_class(STRING_TYPE), "~/symmetries", latched_qos)

    def set_parts(self, reference_frames: Mapping[str, PartReferenceFrame]) -> None:
        self._parts.update({name: frame.part for name, frame in reference_frames.items()})
        self._reference_frames.update(reference_frames)
        symmetries = {name: frame.describe_symmetries() for name, frame in reference_frames.items()}
        self._symmetry_publisher.publish(to_ros_message(STRING_TYPE, {"data": json.dumps(symmetries)}))

    def publish_result(self, frame_result: FrameResult) -> None:
        """Build and publish the messages of only those topics that have a subscriber."""
        for topic, publisher in self._publishers:
            if publisher.get_subscription_count() and (fields := topic.build_message(frame_result)) is not None:
                publisher.publish(to_ros_message(topic.message_type, fields))
        if self._object_publisher and self._object_publisher.get_subscription_count():
            for fields in self._object_builder.build_objects(frame_result, self._reference_frames):
                self._object_publisher.publish(to_ros_message(COLLISION_OBJECT_TYPE, fields))

    def close(self) -> None:
        publishers = [self._symmetry_publisher, self._object_publisher, *(item for _, item in self._publishers)]
        for publisher in filter(None, publishers):
            self._node.destroy_publisher(publisher)

    def _try_create_publisher(self, message_type: str, name: str, queue_depth: int) -> Any | None:
        """Returns None if the message package is not installed."""
        try:
            message_class = get_message_class(message_type)
        except ImportError:
            return None
        options = QoSOverridingOptions.with_default_policies()
        return self._node.create_publisher(message_class, name, queue_depth, qos_overriding_options=options)
