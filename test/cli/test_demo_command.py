import json

import pytest
from solids import make_flange

from robust_perception.cli import demo
from robust_perception.cli.main import main
from robust_perception.grasping.gripper import load_gripper
from robust_perception.simulation.parts import DEMO_DISTANCE, compute_demo_distance, demo_part


def test_bundled_part_is_detected_at_the_demo_distance(demo_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "_train_model", lambda part, settings: demo_model)
    assert compute_demo_distance(demo_part()) == DEMO_DISTANCE
    for _ in range(2):  # The second run overwrites the first run's files.
        assert main(["demo", "--out", str(tmp_path)]) == 0
        assert "GREEN" in capsys.readouterr().out
        assert len(list(tmp_path.glob("overlay_*.png"))) == demo.FRAME_COUNT
    monkeypatch.chdir(tmp_path)
    inputs = ["--depth", "demo_depth.png", "--model", "demo.model", "--camera", "demo_camera.yaml"]
    assert main(["recognize", "demo_bin.png", *inputs, "--gripper", "demo_gripper.yaml"]) == 0
    assert json.loads(capsys.readouterr().out)["detections"][0]["grasps"]


def test_custom_mesh_writes_valid_inputs_for_recognize_and_replay(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    make_flange(5).export("flange.stl")
    assert main(["demo", "flange.stl", "--units", "cm", "--symmetry", "z:round", "--out", "."]) == 0
    output = capsys.readouterr().out
    assert "700 x 700 x 190 mm" in output
    assert "round" in output
    assert load_gripper("demo_gripper.yaml").max_opening > 0.5
    assert main(["recognize", "demo_bin.png", "--model", "demo.model", "--camera", "demo_camera.yaml"]) == 0
    recognized = json.loads(capsys.readouterr().out)
    assert main(["replay", "demo_bag", "--model", "demo.model"]) == 0
    replayed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(replayed) == demo.FRAME_COUNT
    assert {detection["part"] for detection in recognized["detections"]} == {"flange"}
    depths = [
        sorted(detection["position"][2] for detection in result["detections"]) for result in (recognized, replayed[0])
    ]
    assert depths[0] == pytest.approx(depths[1], abs=1e-4)


def test_mesh_without_units_is_rejected_before_output_is_written(tmp_path, capsys):
    make_flange(5).export(tmp_path / "flange.stl")
    assert main(["demo", str(tmp_path / "flange.stl"), "--out", str(tmp_path / "out")]) == 2
    assert "units" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_empty_bin_without_ros_is_rejected(tmp_path, capsys):
    assert main(["demo", "--empty-bin", "--out", str(tmp_path / "out")]) == 2
    assert "--empty-bin needs --ros" in capsys.readouterr().err
