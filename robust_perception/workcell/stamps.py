"""Timestamps, which are integer nanoseconds as in ROS."""

from typing import Any

SECOND_NS = 1_000_000_000


def to_nanoseconds(seconds: float) -> int:
    return round(seconds * SECOND_NS)


def get_stamp_ns(message: Any) -> int:
    """Return `header.stamp` of an rclpy or rosbags message."""
    return int(message.header.stamp.sec) * SECOND_NS + int(message.header.stamp.nanosec)
