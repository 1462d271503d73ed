"""Maps launch arguments to node descriptions. Separate from the launch file, so that tests do not need `launch`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from robust_perception.errors import InputError
from robust_perception.io.cad import load_part
from robust_perception.simulation.parts import (
    DEMO_DISTANCE,
    DEMO_FRAME_ID,
    DEMO_GRIPPER,
    DEMO_MESH,
    compute_demo_distance,
)

LAUNCH_ARGUMENTS = {
    "image": "The camera's image topic",
    "camera_info": "The CameraInfo topic, if it is not a sibling of the image topic",
    "depth": "The camera's depth image topic, which may end in /compressedDepth",
    "depth_info": "The depth's CameraInfo topic, if it is not a sibling of the depth topic",
    "points": "The camera's PointCloud2 topic, instead of depth",
    "cameras": "The image topics of further cameras, separated by commas",
    "capture_service": "The Trigger service of a software-triggered camera",
    "rectified": "true if the images are rectified; by default, true for an image_rect topic",
    "compressed": "true to subscribe to IMAGE/compressed",
    "models": "Model files, separated by commas",
    "mesh": "A CAD file to train from, instead of models",
    "units": "Mesh units: m, cm, mm or in. Only STL, OBJ and PLY need them",
    "symmetry": "Rotations of the mesh to treat as equivalent, such as z:round",
    "distance_min": "Minimum distance from the camera to the part's centre, in metres",
    "distance_max": "Maximum distance from the camera to the part's centre, in metres",
    "gripper": "A gripper file: each green then gets its grasps",
    "bin": "A bin file, whose walls and floor the grasps must clear",
    "job": "A file with the part, the gripper and the tolerance",
    "target_frame": "Publish poses in this TF frame",
    "params_file": "Parameter files like config/recognizer.yaml, separated by commas; later ones take precedence",
    "namespace": "The node's namespace, such as one per camera",
    "use_sim_time": "true to use /clock",
    "simulate": "true to put the mesh in a simulated bin, instead of using a camera",
    "planner": "true to start the example planner",
    "rviz": "true to start RViz",
    "rviz_frame": "RViz's fixed frame; by default target_frame, or camera_optical_frame",
}
_MESH_ARGUMENTS = ("mesh", "units", "symmetry")
_DISTANCE_ARGUMENTS = ("distance_min", "distance_max")
_TOPIC_ARGUMENTS = {  # The node's topic that each argument remaps.
    "image": "image",
    "camera_info": "camera_info",
    "depth": "depth",
    "depth_info": "depth/camera_info",
    "points": "points",
}
_WORKCELL_ARGUMENTS = (
    *_TOPIC_ARGUMENTS,
    "cameras",
    "capture_service",
    "job",
    "rectified",
    "compressed",
    "models",
    *_DISTANCE_ARGUMENTS,
)


def build_node_descriptions(arguments: Mapping[str, str], config_directory: Path) -> list[dict[str, Any]]:
    """Return the keyword arguments of each launch_ros Node. `config_directory` is the package's config/."""
    values = {name: arguments[name] for name in LAUNCH_ARGUMENTS if arguments.get(name)}
    is_simulated = _parse_bool(values, "simulate") or not values.keys() & {
        *_WORKCELL_ARGUMENTS,
        *_MESH_ARGUMENTS,
        "params_file",
    }
    values = _add_simulation_arguments(values) if is_simulated else values
    _validate_arguments(values)
    remappings: list[tuple[str, str]] = [
        (topic, values[name]) for name, topic in _TOPIC_ARGUMENTS.items() if name in values
    ]
    remappings += [("/diagnostics", "diagnostics")] if is_simulated else []
    parameter_paths = _get_parameter_paths(values) or [config_directory / "recognizer.yaml"]
    parameters = [*map(str, parameter_paths), _build_parameters(values)]
    nodes: list[dict[str, Any]] = [{"executable": "recognizer", "parameters": parameters, "remappings": remappings}]
    if is_simulated:
        tf_parameters = {"publish_tf": True} if "target_frame" in values else {}
        camera_parameters = {**_select_arguments(values, _MESH_ARGUMENTS), **tf_parameters}
        nodes.append({"executable": "simulated_camera", "parameters": [camera_parameters]})
    if _parse_bool(values, "planner"):
        nodes.append({"executable": "example_planner"})
    if _parse_bool(values, "rviz"):
        fixed_frame = values.get("rviz_frame") or values.get("target_frame") or DEMO_FRAME_ID
        options = ["-d", str(config_directory / "recognizer.rviz"), "-f", fixed_frame]
        rviz_parameters = [{"use_sim_time": _parse_bool(values, "use_sim_time")}]
        nodes.append({"package": "rviz2", "executable": "rviz2", "arguments": options, "parameters": rviz_parameters})
    return [{"package": "robust_perception", "namespace": values.get("namespace"), **node} for node in nodes]


def _add_simulation_arguments(values: dict[str, str]) -> dict[str, str]:
    """Add the arguments for a simulated bin, whose distance is proportional to the part's diameter."""
    if conflicting := [name for name in _WORKCELL_ARGUMENTS if name in values]:
        raise InputError(f"The simulated bin has its own camera and requires a mesh. Omit {', '.join(conflicting)}.")
    if "mesh" in values:
        distance_range = compute_demo_distance(load_part(Path(values["mesh"]).expanduser(), values.get("units")))
    else:
        values = values | {"mesh": str(DEMO_MESH), "units": "mm"}
        values = {"gripper": str(DEMO_GRIPPER), **values}
        distance_range = DEMO_DISTANCE
    distances = dict(zip(_DISTANCE_ARGUMENTS, map(str, distance_range), strict=True))
    if "gripper" in values:
        values = {"depth": "camera/depth/image_raw", **values}
    return {"image": "camera/image_raw", "namespace": "/demo", **distances, **values}


def _validate_arguments(values: Mapping[str, str]) -> None:
    """Check the required arguments. The node validates `units`, since it can report the part's size in each unit."""
    if "depth" in values and "points" in values:
        raise InputError("Both depth and points are given. Give one of them.")
    required = [] if values.keys() & {"depth", "points"} else ["image"]
    if not values.keys() & {"models", "job", "params_file"}:
        required += ["mesh", *_DISTANCE_ARGUMENTS]
    if missing := [name for name in required if name not in values]:
        raise InputError(
            f"Missing launch arguments: {', '.join(missing)}. Give image, and either models, or mesh, units, "
            "distance_min and distance_max. With no camera, give simulate:=true."
        )
    for path in _get_parameter_paths(values):
        if not path.is_file():
            raise InputError(f"params_file {path} is not a file. Check the path.")


def _get_parameter_paths(values: Mapping[str, str]) -> list[Path]:
    """Split params_file at commas, unless the whole value names a file."""
    if "params_file" not in values:
        return []
    path = Path(values["params_file"]).expanduser()
    return [path] if path.is_file() else [Path(item).expanduser() for item in _split_list(values["params_file"])]


def _split_list(text: str) -> list[str]:
    return [item.strip(" '\"") for item in text.strip("[]").split(",")]


def _build_parameters(values: Mapping[str, str]) -> dict[str, Any]:
    parameters: dict[str, Any] = _select_arguments(
        values, (*_MESH_ARGUMENTS, "target_frame", "capture_service", "gripper", "bin", "job")
    )
    parameters |= {
        name: _parse_bool(values, name) for name in ("rectified", "compressed", "use_sim_time") if name in values
    }
    if values.keys() & {"depth", "points"}:
        parameters["use_depth"] = True
    for name in sorted(values.keys() & {"models", "cameras"}):
        parameters[name] = _split_list(values[name])
    try:
        return parameters | {name: float(values[name]) for name in _DISTANCE_ARGUMENTS if name in values}
    except ValueError:
        distances = " and ".join(f"{name} is {values[name]!r}" for name in _DISTANCE_ARGUMENTS if name in values)
        raise InputError(f"{distances}. Give numbers in metres, such as 0.4.") from None


def _select_arguments(values: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    return {name: values[name] for name in names if name in values}


def _parse_bool(values: Mapping[str, str], name: str) -> bool:
    text = values.get(name, "false").lower()
    if text not in ("true", "false"):
        raise InputError(f"The launch argument {name} must be true or false, not {values[name]!r}.")
    return text == "true"
