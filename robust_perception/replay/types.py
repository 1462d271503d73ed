"""Message types for bags, and the conversion of `workcell.messages` fields to rosbags messages."""

from functools import cache
from typing import Any

import numpy as np
from rosbags import typesys
from rosbags.interfaces import Nodetype
from rosbags.typesys.store import Typestore

from robust_perception.workcell.messages import MessageFields

_VISION_MSGS_DEFINITIONS = {
    "Detection3DArray": "std_msgs/Header header\nDetection3D[] detections",
    "Detection3D": "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox3D bbox\nstring id",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
}
_PYTHON_TYPES = {"string": str, "bool": bool, "float32": float, "float64": float}  # All other base types are int.


@cache
def get_typestore() -> Typestore:
    """Return Jazzy's message types with vision_msgs. Those that `replay` reads are equal in every ROS 2 release."""
    typestore = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    for name, definition in _VISION_MSGS_DEFINITIONS.items():
        typestore.register(typesys.get_types_from_msg(definition, f"vision_msgs/msg/{name}"))
    return typestore


def make_message(message_type: str, fields: MessageFields) -> Any:
    """Construct a rosbags message. Omitted fields are zero or empty, and an omitted quaternion is the identity."""
    typestore = get_typestore()
    if message_type == "geometry_msgs/msg/Quaternion":
        fields = fields or {"w": 1}
    _, field_definitions = typestore.fielddefs[message_type]
    values = {name: _convert_field(definition, fields.get(name)) for name, definition in field_definitions}
    return typestore.types[message_type](**values)


def serialize_message(message_type: str, fields: MessageFields) -> bytes:
    return bytes(get_typestore().serialize_cdr(make_message(message_type, fields), message_type))


def _convert_field(definition: Any, value: Any) -> Any:
    """Convert `value`, or None for the default, to the type given by a rosbags field `definition`."""
    node_type, type_description = definition
    if node_type == Nodetype.NAME:
        return make_message(type_description, value or {})
    if node_type == Nodetype.BASE:
        python_type = _PYTHON_TYPES.get(type_description[0], int)
        return python_type() if value is None else python_type(value)
    (element_node_type, element_type), length = type_description
    if element_node_type == Nodetype.NAME:
        return [make_message(element_type, element) for element in value or ()]
    if value is None:
        value = np.zeros(length if node_type == Nodetype.ARRAY else 0)
    return np.asarray(value, element_type[0]).ravel()
