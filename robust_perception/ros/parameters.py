"""Maps the configuration to ROS parameters."""

import array
import sys
from dataclasses import Field
from difflib import get_close_matches
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor

from robust_perception.errors import InputError
from robust_perception.io.settings_file import validate_names
from robust_perception.ros.input_topics import derive_parameter_defaults
from robust_perception.workcell.configuration import DYNAMIC_PARAMETERS, PARAMETERS, Configuration, is_ros_parameter

RELIABILITY_CHOICES = ("auto", "reliable", "best_effort")


def declare_parameters(node: Any) -> Configuration:
    """Validate the node's parameter overrides, and declare every parameter."""
    overrides = {
        name: _get_value(parameter)
        for name, parameter in node._parameter_overrides.items()
        if not is_ros_parameter(name)
    }
    for name in sorted(overrides.keys() - PARAMETERS.keys()):
        if get_close_matches(name, PARAMETERS):
            validate_names([name], list(PARAMETERS))
        node.get_logger().warning(f"Ignoring the unknown parameter {name}.")  # Nodes may share a file under /**.
        del overrides[name]
    configuration = Configuration().with_values(derive_parameter_defaults(node) | overrides)
    values = vars(configuration.search) | vars(configuration.cell) | vars(configuration.node)
    for name, field in PARAMETERS.items():
        value = list(values[name] or ()) if isinstance(values[name], tuple | None) else values[name]
        node.declare_parameter(name, value, _build_descriptor(field), ignore_override=True)
    return configuration


def parse_parameters(parameters: list[Any], is_configured: bool) -> dict[str, Any]:
    """Return the values of a set_parameters request. A configured node accepts only DYNAMIC_PARAMETERS."""
    values = {parameter.name: _get_value(parameter) for parameter in parameters if parameter.name in PARAMETERS}
    if is_configured and (static_names := sorted(values.keys() - DYNAMIC_PARAMETERS)):
        raise InputError(
            f"{static_names[0]} cannot change while the node is configured. "
            "Deactivate and clean up the node first, or restart it."
        )
    return values


def get_reliability(node: Any, topic: str) -> str:
    """Return the standard QoS override of a subscription's reliability, extended by the default value auto."""
    name = f"qos_overrides.{topic}.subscription.reliability"
    choices = ", ".join(RELIABILITY_CHOICES)
    if not node.has_parameter(name):
        descriptor = ParameterDescriptor(description=f"One of {choices}", read_only=True, dynamic_typing=True)
        node.declare_parameter(name, "auto", descriptor)
    value = str(node.get_parameter(name).value)
    if value not in RELIABILITY_CHOICES:
        raise InputError(f"{name} is {value!r}. Give one of {choices}.")
    return value


def _get_value(parameter: Any) -> Any:
    return list(parameter.value) if isinstance(parameter.value, array.array) else parameter.value


def _build_descriptor(field: Field[Any]) -> Any:
    """Dynamic typing accepts `2` for `2.0`, and `[]` to unset a list. Configuration validates the type."""
    metadata = field.metadata
    constraints = [
        ", ".join(metadata["choices"]),
        "" if field.name in DYNAMIC_PARAMETERS else "fixed once the node is configured",
    ]
    descriptor = ParameterDescriptor(
        description=metadata["help"], additional_constraints="; ".join(filter(None, constraints)), dynamic_typing=True
    )
    if field.type is float:
        maximum = min(float(metadata["maximum"]), sys.float_info.max)
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(metadata["minimum"]), to_value=maximum)]
    elif field.type is int:
        maximum = min(metadata["maximum"], sys.maxsize)
        descriptor.integer_range = [IntegerRange(from_value=int(metadata["minimum"]), to_value=int(maximum))]
    return descriptor
