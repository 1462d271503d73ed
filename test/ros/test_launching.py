from pathlib import Path

import pytest
import yaml
from solids import make_box

from robust_perception.errors import InputError
from robust_perception.ros.launch_description import LAUNCH_ARGUMENTS, build_node_descriptions
from robust_perception.workcell.configuration import Configuration

CONFIG_DIRECTORY = Path(__file__).parents[2] / "config"
WORKCELL_ARGUMENTS = {
    "image": "/cam/image_raw",
    "mesh": "1.stl",
    "units": "mm",
    "distance_min": "0.4",
    "distance_max": "1",
}


def test_released_launch_arguments_exist():
    assert LAUNCH_ARGUMENTS.keys() >= {
        "image",
        "camera_info",
        "rectified",
        "compressed",
        "models",
        "mesh",
        "units",
        "symmetry",
        "distance_min",
        "distance_max",
        "target_frame",
        "params_file",
        "namespace",
        "use_sim_time",
        "simulate",
        "planner",
        "rviz",
        "rviz_frame",
    }


def test_default_launch_runs_simulation_in_demo_namespace():
    nodes = build_node_descriptions({"rviz": "true", "planner": "True", "mesh": ""}, CONFIG_DIRECTORY)
    assert [node["executable"] for node in nodes] == ["recognizer", "simulated_camera", "example_planner", "rviz2"]
    assert {node["namespace"] for node in nodes} == {"/demo"}
    assert ("/diagnostics", "diagnostics") in nodes[0]["remappings"]
    assert Path(Configuration().with_values(nodes[0]["parameters"][1]).node.mesh).is_file()
    displays = yaml.safe_load(Path(nodes[-1]["arguments"][1]).read_text())["Visualization Manager"]["Displays"]
    assert [display["Topic"]["Value"] for display in displays] == ["recognizer/markers", "recognizer/overlay"]


def test_simulated_bin_distance_scales_with_part(tmp_path):
    make_box((200, 300, 600)).export(tmp_path / "beam.stl")  # 700 mm across: nine times the bundled part
    part = {"mesh": str(tmp_path / "beam.stl"), "units": "mm", "symmetry": "z:4"}
    recognizer, camera = build_node_descriptions({"simulate": "true", **part}, CONFIG_DIRECTORY)
    assert camera["parameters"] == [part] and camera["namespace"] == recognizer["namespace"] == "/demo"
    distances = {"distance_min": pytest.approx(9 * 0.42, 0.01), "distance_max": pytest.approx(9 * 0.56, 0.01)}
    assert recognizer["parameters"][1] == part | distances


def test_depth_arguments_enable_depth():
    for name in ("depth", "points"):
        (node,) = build_node_descriptions({name: "/cam/3d", "models": "a.model"}, CONFIG_DIRECTORY)
        assert node["remappings"] == [(name, "/cam/3d")] and node["parameters"][1]["use_depth"]


def test_camera_and_part_arguments_start_only_recognizer():
    (node,) = build_node_descriptions(WORKCELL_ARGUMENTS, CONFIG_DIRECTORY)
    assert node["remappings"] == [("image", "/cam/image_raw")] and node["namespace"] is None
    assert node["parameters"][1] == {"mesh": "1.stl", "units": "mm", "distance_min": 0.4, "distance_max": 1.0}
    (node,) = build_node_descriptions({"image": "image", "models": "a.model, b c.model"}, CONFIG_DIRECTORY)
    assert node["parameters"][1] == {"models": ["a.model", "b c.model"]}


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        ({"image": "image"}, "arguments: mesh, distance_min, distance_max\\."),
        ({"models": "a.model"}, "arguments: image\\."),
        ({**WORKCELL_ARGUMENTS, "distance_max": ""}, "arguments: distance_max\\."),
        ({**WORKCELL_ARGUMENTS, "distance_max": "70cm"}, "distance_max is '70cm'"),
        ({**WORKCELL_ARGUMENTS, "params_file": "nowhere.yaml"}, "nowhere.yaml"),
        ({**WORKCELL_ARGUMENTS, "simulate": "true"}, "Omit image, distance_min, distance_max\\."),
        ({"rviz": "1"}, "true or false"),
    ],
)
def test_error_names_missing_or_invalid_argument(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        build_node_descriptions(arguments, CONFIG_DIRECTORY)


def test_parameter_files_are_passed_in_order_with_the_bin(tmp_path):
    paths = [str(tmp_path / name) for name in ("calibration.yaml", "cell.yaml")]
    arguments = {"image": "/cam/image_raw", "bin": "bin.yaml", "params_file": ",".join(paths)}
    Path(paths[0]).touch()
    with pytest.raises(InputError, match=r"cell\.yaml is not a file"):
        build_node_descriptions(arguments, CONFIG_DIRECTORY)
    Path(paths[1]).touch()
    (node,) = build_node_descriptions(arguments, CONFIG_DIRECTORY)
    assert node["parameters"] == [*paths, {"bin": "bin.yaml"}]
