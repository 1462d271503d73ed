import json

import cv2
import numpy as np
import pytest

from robust_perception.cli.main import main
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

GRIPPER_YAML = """type: parallel
max_opening: 0.07
finger_length: 0.06
finger_width: 0.012
finger_thickness: 0.005
palm_size: [0.04, 0.09, 0.1]
approach_distance: 0.1
"""


@pytest.fixture
def options(demo_model_path, demo_camera_path):
    return ["--model", str(demo_model_path), "--camera", str(demo_camera_path)]


def test_prints_one_result_per_image_and_overlay_does_not_overwrite_input(options, tmp_path, capsys):
    simulated = SimulatedBin([demo_part()], demo_camera(), DEMO_DISTANCE, 3, seed=4, layout="spread", finish="matte")
    path = tmp_path / "a.png"
    cv2.imwrite(str(path), simulated.photograph())
    original_bytes = path.read_bytes()
    assert main(["recognize", str(path), *options, "--overlay", str(tmp_path)]) == 0
    result = json.loads(capsys.readouterr().out)
    detection = result["detections"][0]
    assert (result["image"], result["light"], detection["part"]) == (str(path), "green", demo_part().name)
    assert (
        min(np.linalg.norm(detection["position"] - instance.pose.translation) for instance in simulated.truth) < 0.003
    )
    assert np.linalg.eigvalsh(np.reshape(detection["covariance"], (6, 6))).min() > 0
    assert path.read_bytes() == original_bytes
    assert cv2.imread(str(tmp_path / "a-2.png")).shape == (480, 640, 3)


@pytest.mark.parametrize("has_image", [True, False])
def test_depth_file_and_gripper_are_used(options, tmp_path, capsys, has_image):
    simulated = SimulatedBin([demo_part()], demo_camera(), DEMO_DISTANCE, 3, seed=4, layout="spread", finish="matte")
    cv2.imwrite(str(tmp_path / "image.png"), simulated.photograph())
    cv2.imwrite(str(tmp_path / "depth.png"), np.round(simulated.measure_depth() * 10_000).astype(np.uint16))
    (tmp_path / "gripper.yaml").write_text(GRIPPER_YAML)
    arguments = [tmp_path / "image.png"] * has_image + ["--depth", tmp_path / "depth.png", "--depth-scale", 0.0001]
    arguments += ["--gripper", tmp_path / "gripper.yaml", "--overlay", tmp_path / "overlays"]
    assert main(["recognize", *map(str, arguments), *options]) == 0
    result = json.loads(capsys.readouterr().out)
    detection = result["detections"][0]
    assert result["depth"] == str(tmp_path / "depth.png")
    assert (
        min(np.linalg.norm(detection["position"] - instance.pose.translation) for instance in simulated.truth) < 0.002
    )
    assert not has_image or np.linalg.norm(np.subtract(detection["grasps"][0]["position"], detection["position"])) < 0.1
    assert len(list((tmp_path / "overlays").iterdir())) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [([], "no input"), (["a.png", "b.png", "--depth", "c.png"], "2 images and 1 --depth")],
)
def test_unpaired_inputs_are_rejected(options, capsys, arguments, expected_text):
    assert main(["recognize", *arguments, *options]) == 2
    assert expected_text in capsys.readouterr().err


def test_unreadable_file_is_red_and_other_files_are_processed(options, tmp_path, capsys):
    jpeg_data = cv2.imencode(".jpg", np.zeros((480, 640), np.uint8))[1].tobytes()
    (tmp_path / "truncated.jpg").write_bytes(jpeg_data[:2000])
    (tmp_path / "black.jpg").write_bytes(jpeg_data)
    assert main(["recognize", str(tmp_path / "truncated.jpg"), str(tmp_path / "black.jpg"), *options]) == 2
    truncated, intact = map(json.loads, capsys.readouterr().out.splitlines())
    assert (truncated["light"], truncated["reasons"][0]["code"]) == ("red", "fault")
    assert "cut off" in truncated["reasons"][0]["message"]
    assert intact["light"] == "red"
    assert intact["seconds"] > 0
    assert main(["recognize", str(tmp_path / "black.jpg"), *options]) == 0
