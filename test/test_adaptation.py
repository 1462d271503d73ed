from dataclasses import replace

import numpy as np
import pytest

from robust_perception.adaptation import adapt_model
from robust_perception.cli.main import main
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.io.images import write_image
from robust_perception.prediction.model_file import load_model
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW
from robust_perception.recognizer import Recognizer
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.settings import TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, DEMO_MESH, demo_camera, demo_part


@pytest.fixture(scope="module")
def scenes(demo_model):
    return [SimulatedBin([demo_model.part], demo_camera(), DEMO_DISTANCE, 6, seed) for seed in range(8)]


def compute_mean_detectability(model):
    return model.viewpoint_model.features[:, DETECTABILITY_ROW][model.viewpoint_model.edge_ids >= 0].mean()


def test_adaptation_corrects_biased_detectability_and_adds_no_wrong_green(demo_model, scenes):
    features = demo_model.viewpoint_model.features.copy()
    features[:, DETECTABILITY_ROW] *= 0.7
    biased_model = replace(demo_model, viewpoint_model=demo_model.viewpoint_model._replace(features=features))
    result = adapt_model(biased_model, (scene.photograph() for scene in scenes[:5]), demo_camera())
    assert result.image_count == 5
    assert result.green_count >= 8
    expected = compute_mean_detectability(demo_model)
    initial_bias = abs(compute_mean_detectability(biased_model) - expected)
    assert abs(compute_mean_detectability(result.model) - expected) < 0.7 * initial_bias
    assert np.array_equal(np.sort(result.model.viewpoint_model.edge_ids), np.sort(demo_model.viewpoint_model.edge_ids))

    recognizer = Recognizer([result.model])
    points = demo_model.part.hull + demo_model.part.centre
    errors = []
    for scene in scenes[5:]:
        for green in recognizer.recognize(scene.photograph(), demo_camera()).greens:
            displacements = [instance.pose.apply(points) - green.pose.apply(points) for instance in scene.truth]
            errors.append(np.linalg.norm(displacements, axis=2).max(1).min())
    assert len(errors) >= 5
    assert max(errors) < 0.1 * demo_model.part.diameter


@pytest.fixture
def train_arguments(tmp_path, demo_camera_path):
    arguments = ["train", DEMO_MESH, "--units", "mm", "--camera", demo_camera_path, "--out", tmp_path / "part.model"]
    arguments += ["--distance", 0.45, 0.5, "--up", 1, 1, 1, "--max-tilt-deg", 20, "--images", tmp_path / "images"]
    return list(map(str, arguments))


def test_train_command_adapts_to_image_directory(train_arguments, tmp_path, capsys):
    camera = demo_camera()
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    renderer = ObjectRenderer(demo_part(), TrainingSettings(0.45, 0.5))
    pose = Pose(make_rotation_to_z(-np.ones(3) / 3**0.5), np.array([0, 0, 0.47]))
    for index, image in enumerate(renderer.render_images(pose, pinhole, 3, np.random.default_rng(0))):
        write_image(tmp_path / "images" / f"{index}.png", image)
    (tmp_path / "images" / "notes.txt").write_text("not an image")
    assert main(train_arguments) == 0
    output = capsys.readouterr().out
    assert "green poses in 3 images\n" in output
    assert "passed as Gaussian" in output
    assert load_model(tmp_path / "part.model").part.name == DEMO_MESH.stem


def test_train_command_reports_images_without_green_poses(train_arguments, tmp_path, capsys):
    write_image(tmp_path / "images" / "blank.png", np.full((480, 640), 90, np.uint8))
    assert main(train_arguments) == 0
    assert "from 0 green poses in 1 images, so the model holds only the predictions" in capsys.readouterr().out


@pytest.mark.parametrize("image_shape", [None, (10, 10)])
def test_invalid_images_are_rejected_before_training(train_arguments, tmp_path, capsys, image_shape):
    if image_shape:
        write_image(tmp_path / "images" / "small.png", np.zeros(image_shape, np.uint8))
    assert main(train_arguments) == 2
    output = capsys.readouterr()
    assert ("small.png" if image_shape else "not a directory with images") in output.err
    assert not output.out
    assert not (tmp_path / "part.model").exists()
