"""Converts the field dictionaries of `workcell.messages` to rclpy messages."""

import array
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from robust_perception.workcell.messages import MessageFields


@cache
def get_message_class(type_name: str) -> Any:
    """Return the class of a type such as geometry_msgs/msg/Pose. Raises ImportError if its package is missing."""
    package, *_, class_name = type_name.split("/")
    return getattr(import_module(f"{package}.msg"), class_name)


def get_type_name(message: Any) -> str:
    message_class = type(message)
    return f"{message_class.__module__.partition('.')[0]}/msg/{message_class.__name__}"


def to_ros_message(type_name: str, fields: MessageFields) -> Any:
    return _set_fields(get_message_class(type_name)(), fields)


def _set_fields(message: Any, fields: MessageFields) -> Any:
    """Cast each value to the Python type of the field's default: rclpy silently corrupts values of other types."""
    for name, value in fields.items():
        default = getattr(message, name)
        if isinstance(value, dict):
            _set_fields(default, value)
            continue
        if isinstance(default, list):
            element_type = message.get_fields_and_field_types()[name].removeprefix("sequence<").removesuffix(">")
            value = [to_ros_message(element_type, item) if isinstance(item, dict) else item for item in value]
        elif isinstance(default, np.ndarray):
            value = np.array(value, default.dtype).reshape(default.shape)
        elif isinstance(default, array.array):
            value = array.array(default.typecode, np.asarray(value, default.typecode).tobytes())
        else:
            value = bytes([value]) if isinstance(default, bytes) else type(default)(value)
        setattr(message, name, value)
    return message
