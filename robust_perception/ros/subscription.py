"""A subscription whose QoS adapts to that of the publishers.

No fixed QoS suits all cameras. A reliable subscriber is incompatible with a best-effort camera, and a best-effort one
loses most large frames of a reliable camera. Likewise, only a transient-local (latched) subscriber receives a
calibration published before it started, and it is incompatible with a volatile publisher.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from robust_perception.ros.conversion import get_message_class

QUEUE_DEPTH = 5  # Deep enough that frames are dropped by the node, which counts them, and not by the middleware.


class AdaptiveQosSubscription:
    """Call `update_qos` periodically. `reliability` is auto, reliable or best_effort.

    With several `message_types`, the subscription starts once a publisher of one of them exists.
    """

    def __init__(
        self,
        node: Any,
        message_types: Sequence[str],
        topic: str,
        callback: Callable[[Any], None],
        reliability: str,
        allow_latched: bool = False,
    ) -> None:
        self.topic = topic
        self.qos_incompatible = False  # The subscription is reliable and a publisher is best-effort.
        self._node = node
        self._message_types = message_types
        self._callback = callback
        self._reliability = reliability
        self._allow_latched = allow_latched
        self._subscription: Any = None
        self._requested_policies = (False, False)  # (reliable, latched)
        self.update_qos()

    def update_qos(self) -> None:
        """Resubscribe if the current publishers require other policies."""
        publishers = self._node.get_publishers_info_by_topic(self.topic)
        offered_types = {publisher.topic_type for publisher in publishers}
        message_types = [name for name in self._message_types if name in offered_types or len(self._message_types) == 1]
        if not message_types:
            return
        offered = [publisher.qos_profile for publisher in publishers]
        all_reliable = all(qos.reliability == ReliabilityPolicy.RELIABLE for qos in offered)
        all_latched = bool(offered) and all(qos.durability == DurabilityPolicy.TRANSIENT_LOCAL for qos in offered)
        reliable = all_reliable if self._reliability == "auto" else self._reliability == "reliable"
        latched = self._allow_latched and all_latched
        self.qos_incompatible = reliable and not all_reliable
        if self._subscription is None or (reliable, latched) != self._requested_policies:
            self.close()
            qos = QoSProfile(
                depth=QUEUE_DEPTH,
                reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
                durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
            )
            message_class = get_message_class(message_types[0])
            self._subscription = self._node.create_subscription(message_class, self.topic, self._callback, qos)
            self._requested_policies = (reliable, latched)

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
