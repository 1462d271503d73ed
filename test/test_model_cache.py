import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from robust_perception.geometry.camera import Camera
from robust_perception.model_cache import get_cache_path, load_or_train_model, load_or_train_named_model
from robust_perception.prediction.model_file import load_model

FORMAT_1_PATH = Path(__file__).parent / "fixtures" / "format_1.model"
CAMERA = Camera.pinhole(320, 240, 1000.0)


@pytest.fixture(scope="module")
def stored_model():
    return load_model(FORMAT_1_PATH)


@pytest.fixture(scope="module")
def single_direction_settings(stored_model):
    """Settings with so few views that training is quick."""
    return replace(stored_model.settings, max_tilt_deg=0)


def test_model_is_trained_once_and_retrained_if_corrupt(stored_model, single_direction_settings, tmp_path):
    arguments = stored_model.part, CAMERA, single_direction_settings, str(tmp_path / "cache")
    progress_calls = []

    def load_model_with_progress():
        return load_or_train_model(*arguments, progress=lambda *counts: progress_calls.append(counts))

    trained_model = load_model_with_progress()
    cached_model = load_model_with_progress()
    assert len(progress_calls) == 1
    assert np.array_equal(cached_model.viewpoint_model.features, trained_model.viewpoint_model.features)
    get_cache_path(*arguments).write_bytes(b"corrupt")
    load_model_with_progress()
    assert len(progress_calls) == 2
    assert load_model(get_cache_path(*arguments)).settings == single_direction_settings


def test_unwritable_cache_directory_still_returns_a_model(stored_model, single_direction_settings, tmp_path):
    (tmp_path / "file").touch()
    model = load_or_train_model(stored_model.part, CAMERA, single_direction_settings, str(tmp_path / "file" / "cache"))
    assert model.settings == single_direction_settings


def test_cache_path_depends_on_mesh_camera_and_settings(stored_model, single_direction_settings):
    part = stored_model.part
    paths = {
        get_cache_path(part, CAMERA, stored_model.settings),
        get_cache_path(replace(part, vertices=2 * part.vertices), CAMERA, stored_model.settings),
        get_cache_path(part, Camera.pinhole(320, 240, 900.0), stored_model.settings),
        get_cache_path(part, CAMERA, single_direction_settings),
    }
    assert len(paths) == 4


def test_named_model_from_an_earlier_release_is_reused(stored_model, tmp_path):
    path = shutil.copy(FORMAT_1_PATH, tmp_path / "bushing.model")
    modification_time_ns = path.stat().st_mtime_ns
    load_or_train_named_model(stored_model.part, CAMERA, stored_model.settings, tmp_path)
    assert path.stat().st_mtime_ns == modification_time_ns


def test_named_model_is_replaced_when_its_inputs_change(stored_model, single_direction_settings, tmp_path):
    path = shutil.copy(FORMAT_1_PATH, tmp_path / "bushing.model")
    load_or_train_named_model(stored_model.part, CAMERA, single_direction_settings, tmp_path)
    assert load_model(path).settings == single_direction_settings
    load_or_train_named_model(stored_model.part, Camera.pinhole(320, 240, 900.0), single_direction_settings, tmp_path)
    assert load_model(path).focal == 900
