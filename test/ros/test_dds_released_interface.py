"""Pins the released parameters, defaults, topics and services of the running nodes. New ones may be added."""

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

DYNAMIC_DEFAULTS = {
    "tolerance_mm": 0.0,
    "tolerance_deg": 0.0,
    "tolerance_sideways_mm": 0.0,
    "tolerance_depth_mm": 0.0,
    "tolerance_point": [],
    "focal_sigma": 0.001,
    "principal_point_sigma": 0.5,
    "size_sigma": 0.001,
    "mirror_odds": 0.05,
    "roi": [],
    "parts_wanted": 0,
    "deadline": 0.0,
    "follow": 0,
    "threads": 0,
    "estimator": "reweighted",
    "trigger_only": False,
    "settle_time": 0.1,
    "trigger_timeout": 10.0,
    "stale_after": 2.0,
}
STATIC_DEFAULTS = {  # `models` has a value in the test, because the node does not start without a part.
    "mesh": "",
    "units": "",
    "distance_min": 0.0,
    "distance_max": 0.0,
    "max_tilt_deg": 180.0,
    "symmetry": "",
    "model_cache": "",
    "compressed": False,
    "autostart": True,
    "max_age": 1.0,
    "publish_tf": False,
    "keep_frames": 0,
    "keep_directory": "~/.ros/robust_perception",
    "rectified": False,
    "frame_id": "",
    "target_frame": "",
    "hand_eye_sigma_mm": 0.5,
    "hand_eye_sigma_deg": 0.05,
    "stamp_delay": 0.2,
    "transform_timeout": 0.5,
    "bin_frame": "",
    "bin_min": [],
    "bin_max": [],
    "reference_frames": [],
}


def read_parameters(harness, node_name, names):
    request = GetParameters.Request(names=list(names))
    response = harness.call_service(GetParameters, f"{node_name}/get_parameters", request)
    return dict(zip(names, map(parameter_value_to_python, response.values), strict=True))


def wait_for_endpoints(harness, node_name, endpoint_kind, expected_types):
    """Fails by timeout unless the node has each endpoint. Relative names are in the harness's namespace."""
    query_graph = getattr(harness.node, f"get_{endpoint_kind}_names_and_types_by_node")
    expected = {harness.node.resolve_topic_name(name): [type_name] for name, type_name in expected_types.items()}
    harness.wait_until(lambda: (node_name, harness.namespace) in harness.node.get_node_names_and_namespaces())
    harness.wait_until(lambda: expected.items() <= dict(query_graph(node_name, harness.namespace)).items())


def test_recognizer_keeps_released_interface(harness, message_environment):
    models = {"models": [str(harness.model_path)]}
    harness.start_node("recognizer_node", models, environment=message_environment)
    expected = DYNAMIC_DEFAULTS | STATIC_DEFAULTS | models
    assert read_parameters(harness, "recognizer", expected) == expected
    for name, default in DYNAMIC_DEFAULTS.items():
        assert harness.set_parameter(name, default).successful, name
    published_types = {
        "recognizer/pose": "geometry_msgs/msg/PoseWithCovarianceStamped",
        "recognizer/poses": "geometry_msgs/msg/PoseArray",
        "recognizer/detections": "vision_msgs/msg/Detection3DArray",
        "recognizer/candidates": "vision_msgs/msg/Detection3DArray",
        "recognizer/status": "diagnostic_msgs/msg/DiagnosticArray",
        "recognizer/markers": "visualization_msgs/msg/MarkerArray",
        "recognizer/overlay": "sensor_msgs/msg/Image",
        "recognizer/symmetries": "std_msgs/msg/String",
        "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
    }
    wait_for_endpoints(harness, "recognizer", "publisher", published_types)
    subscribed_types = {"image": "sensor_msgs/msg/Image", "camera_info": "sensor_msgs/msg/CameraInfo"}
    wait_for_endpoints(harness, "recognizer", "subscriber", subscribed_types)
    service_types = {
        "recognizer/recognize": "std_srvs/srv/Trigger",
        "recognizer/change_state": "lifecycle_msgs/srv/ChangeState",
    }
    wait_for_endpoints(harness, "recognizer", "service", service_types)


def test_simulated_camera_and_planner_keep_released_interface(harness):
    harness.start_node("camera_node", {})
    harness.start_node("planner_node", {})
    camera_defaults = {"parts": 8, "seed": 0, "rate": 5.0, "mesh": "", "units": "", "symmetry": ""}
    assert read_parameters(harness, "simulated_camera", camera_defaults) == camera_defaults
    planner_defaults = {"clearance_mm": 5.0, "retries": 2, "shakes": 5}
    assert read_parameters(harness, "planner", planner_defaults) == planner_defaults
    published_types = {
        "camera/image_raw": "sensor_msgs/msg/Image",
        "camera/camera_info": "sensor_msgs/msg/CameraInfo",
        "bin/truth": "geometry_msgs/msg/PoseArray",
        "bin/picked": "std_msgs/msg/Bool",
    }
    wait_for_endpoints(harness, "simulated_camera", "publisher", published_types)
    wait_for_endpoints(harness, "simulated_camera", "subscriber", {"bin/pick": "geometry_msgs/msg/PoseStamped"})
    wait_for_endpoints(harness, "simulated_camera", "service", {"bin/shake": "std_srvs/srv/Trigger"})
