import numpy as np
import pytest
import solids
import trimesh

from robust_perception.errors import InputError
from robust_perception.grasping.gripper import load_gripper

PARALLEL = """type: parallel
max_opening: 7e-2
finger_length: 0.06
finger_width: 0.012
finger_thickness: 0.005
palm_size: [0.04, 0.09, 0.1]
"""


def load_text(tmp_path, text):
    path = tmp_path / "gripper.yaml"
    path.write_text(text)
    return load_gripper(path)


def test_parallel_gripper_boxes_follow_the_documented_frame(tmp_path):
    expected = [
        [[-0.006, -0.02, -0.06], [0.006, -0.015, 0]],
        [[-0.006, 0.015, -0.06], [0.006, 0.02, 0]],
        [[-0.02, -0.045, -0.16], [0.02, 0.045, -0.06]],
    ]
    np.testing.assert_allclose(load_text(tmp_path, PARALLEL).make_boxes(0.03), expected, atol=1e-12)


def test_magnet_has_a_stem_and_a_body(tmp_path):
    gripper = load_text(tmp_path, "type: magnet\ndiameter: 0.01\nlength: 0.05\nbody_size: [0.02, 0.04, 0.1]")
    expected = [[[-0.005, -0.005, -0.05], [0.005, 0.005, 0]], [[-0.01, -0.02, -0.15], [0.01, 0.02, -0.05]]]
    np.testing.assert_allclose(gripper.make_boxes(0), expected, atol=1e-12)


def test_tool_boxes_enclose_the_mesh_tightly(tmp_path):
    tool = trimesh.creation.cone(60, 100).apply_translation([10, 0, -200])
    tool.export(tmp_path / "tool.stl")
    boxes = load_text(tmp_path, PARALLEL + "mesh: tool.stl\nmesh_units: mm").tool_boxes
    points = trimesh.sample.sample_surface(tool, 2000, seed=0)[0][:, None] / 1000
    assert np.all((points > boxes[:, 0] - 1e-7) & (points < boxes[:, 1] + 1e-7), axis=2).any(axis=1).all()
    assert np.ptp(boxes, axis=1).prod(axis=1).sum() < 0.5 * tool.extents.prod() / 1e9


def test_tool_mesh_in_front_of_the_tips_is_rejected(tmp_path):
    solids.make_box((50, 50, 50)).export(tmp_path / "tool.stl")
    with pytest.raises(InputError, match="behind the tips"):
        load_text(tmp_path, PARALLEL + "mesh: tool.stl\nmesh_units: mm")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PARALLEL.replace("parallel", "claw"), "type is 'claw'"),
        (PARALLEL.replace("finger_width", "finger_widht"), "Did you mean finger_width"),
        (PARALLEL.replace("7e-2", "70"), "max_opening is 70; expected a length in metres"),
        (PARALLEL.replace("7e-2", "nan"), "max_opening is 'nan'"),
        (PARALLEL.replace("max_opening: 7e-2", ""), "max_opening is missing"),
        (PARALLEL.replace(", 0.1]", "]"), "a list of 3"),
        (PARALLEL + "grips: [sideways]", "grips is"),
        (PARALLEL + "max_tilt_deg: 120", "max_tilt_deg is 120"),
        (PARALLEL + "grasps: [1]", "map each part's name"),
        (PARALLEL + "grasps: {a: [{position: [0, 0, 0], orientation: [0, 0, 0, 2], width: 0.01}]}", "unit quaternion"),
        (PARALLEL + "grasps: {a: [{position: [0, 0, 0], orientation: [0, 0, 0, 1], width: 0.08}]}", "width 0.08"),
    ],
)
def test_invalid_file_names_the_path_and_the_key(tmp_path, text, message):
    with pytest.raises(InputError, match=f"gripper.yaml: .*{message}"):
        load_text(tmp_path, text)
