import argparse

import cv2
import numpy as np
import pytest
import solids

from robust_perception.cli.distance_options import add_distance_options, estimate_distance_range
from robust_perception.cli.main import COMMANDS, main
from robust_perception.cli.options import add_training_options, parse_training_settings
from robust_perception.geometry.camera import Camera
from robust_perception.prediction.model_file import load_model


@pytest.fixture
def command(tmp_path, demo_camera_path):
    solids.make_sleeve(chamfer=2).export(tmp_path / "Hülse <b>&=1+1.stl")
    arguments = [
        "train",
        tmp_path / "Hülse <b>&=1+1.stl",
        "--camera",
        demo_camera_path,
        "--out",
        tmp_path / "new" / "m",
    ]
    return [*map(str, arguments), "--distance", "0.45", "0.5"]


def test_train_prints_part_summary_and_writes_model(command, tmp_path, capsys):
    assert main([*command, "--units", "mm", "--symmetry", "x:2", "--finish", "metal"]) == 0
    output = capsys.readouterr()
    for expected_text in ("units:     mm", "40 x 40 x 30 mm", "round about z, with both ends alike", "88 to 98 pixels"):
        assert expected_text in output.out
    assert "100%" in output.err
    model = load_model(tmp_path / "new" / "m")
    assert (model.part.name, model.settings.finish) == ("Hülse <b>&=1+1", "metal")
    blue, _, red = cv2.split(cv2.imread(str(tmp_path / "new" / "m.edges.png")))
    assert 0.005 < (blue.astype(int) - red > 60).mean() < 0.1


@pytest.mark.parametrize(
    ("extra_options", "expected_text"),
    [
        ([], "does not state its units"),
        (["--units", "m"], "larger than the 640x480 view"),
        (["--units", "mm", "--distance", "450", "500"], "in metres"),
        (["--units", "mm", "--symmetry", "round"], "AXIS:ORDER"),
        (["--units", "mm", "--camera", "missing.yaml"], "missing.yaml does not exist"),
        (["--units", "mm", "--width-px", "90"], "only one of"),
        (["--units", "mm", "--out", "."], "is a directory"),
    ],
)
def test_invalid_input_prints_one_error_and_exits_with_status_2(
    command, tmp_path, capsys, extra_options, expected_text
):
    assert main([*command, *extra_options]) == 2
    output = capsys.readouterr()
    assert expected_text in output.err
    assert output.err.count("\n") == 1
    assert output.out == ""
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("source", ["--depth", "--width-px"])
def test_estimated_distance_range_contains_the_true_distances(tmp_path, source):
    depth_mm = np.full((480, 640), 2000, np.uint16)  # the floor around the bin
    depth_mm[80:400, 100:540] = np.linspace(480, 560, 440)
    depth_mm[200:205, 300:310] = [0] * 5 + [100] * 5
    cv2.imwrite(str(tmp_path / "depth.png"), depth_mm)
    parser = argparse.ArgumentParser()
    add_training_options(parser)
    add_distance_options(parser)
    width_px = 0.9 * 800 * 0.06 / 0.52  # a part of 60 mm at 0.52 m, foreshortened by 10%
    arguments = parser.parse_args([source, str(tmp_path / "depth.png" if source == "--depth" else width_px)])
    distance_range = estimate_distance_range(arguments, 0.06, Camera.pinhole(640, 480, 800))
    settings = parse_training_settings(arguments, distance_range)
    assert 0.38 < settings.distance_min < 0.48
    assert 0.56 < settings.distance_max < 0.7


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"usage: robust-perception {name}" in capsys.readouterr().out
