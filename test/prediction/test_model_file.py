"""Format 1 stays readable and writable. The fixture was written by the first release; never regenerate it."""

import json
from pathlib import Path

import numpy as np
import pytest

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.prediction.model_file import load_model, save_model
from robust_perception.recognizer import Recognizer
from robust_perception.rendering.object_renderer import ObjectRenderer

# A flanged bushing with continuous symmetry about z, trained within 15 degrees of `up` at 0.4 to 0.5 m.
FORMAT_1_PATH = Path(__file__).parents[1] / "fixtures" / "format_1.model"


@pytest.fixture(scope="module")
def model():
    return load_model(FORMAT_1_PATH)


@pytest.fixture(scope="module")
def stored_arrays():
    with np.load(FORMAT_1_PATH) as archive:
        return dict(archive)


def test_every_stored_array_loads_into_its_attribute(model, stored_arrays):
    part = model.part
    attributes = {
        "part.vertices": part.vertices,
        "part.faces": part.faces,
        "part.colours": part.colours,
        "part.centre": part.centre,
        "part.diameter": part.diameter,
        "part.hull": part.hull,
        "symmetry.rotations": part.symmetry.rotations,
        "symmetry.axis": part.symmetry.axis,
        "symmetry.near_rotations": part.symmetry.near_rotations,
        "symmetry.near_shifts": part.symmetry.near_shifts,
        "symmetry.mirror_rotations": part.symmetry.mirror_rotations,
        "symmetry.mirror_shifts": part.symmetry.mirror_shifts,
        "camera.focal": model.focal,
        "atlas.features": model.viewpoint_model.features,
        "atlas.labels": model.viewpoint_model.edge_ids,
        "atlas.rotations": model.viewpoint_model.rotations,
        "atlas.reliefs": model.viewpoint_model.depth_templates,
        "atlas.views": model.viewpoint_model.view_lookup,
        "atlas.equivalents": model.viewpoint_model.symmetry_lookup,
        "atlas.radius": model.viewpoint_model.radius,
        "classes.views": model.classes.representative_views,
        "classes.priors": model.classes.priors,
        "classes.members": model.classes.class_indices,
        "relations.junctions": model.relations.junctions,
        "relations.triples": model.relations.triples,
        "relations.strengths": model.relations.triple_statistics,
        "statistics.families": model.statistics.families,
        "statistics.locations": model.statistics.locations,
        "statistics.scales": model.statistics.scales,
        "statistics.count_means": model.statistics.count_means,
        "statistics.count_covariances": model.statistics.count_covariances,
        "statistics.outcomes": model.statistics.outcomes,
    }
    assert attributes.keys() == stored_arrays.keys() - {"header"}
    for name, value in attributes.items():
        assert np.asarray(value).dtype == stored_arrays[name].dtype, name
        assert np.array_equal(value, stored_arrays[name]), name


def test_stored_header_loads_into_name_and_settings(model):
    assert model.part.name == "bushing"
    assert (model.settings.distance_min, model.settings.distance_max) == (0.4, 0.5)
    assert model.settings.up == (0.6, 0, 0.8)
    assert model.settings.max_tilt_deg == 15


def test_saving_reproduces_the_stored_header_and_arrays(model, stored_arrays, tmp_path):
    save_model(model, tmp_path / "copy.model")
    with np.load(tmp_path / "copy.model") as saved_arrays:
        assert set(saved_arrays) == set(stored_arrays)
        assert json.loads(saved_arrays["header"].tobytes()) == json.loads(stored_arrays["header"].tobytes())
        for name in stored_arrays.keys() - {"header"}:
            assert saved_arrays[name].dtype == stored_arrays[name].dtype, name
            assert np.array_equal(saved_arrays[name], stored_arrays[name]), name


def test_optional_near_axis_keeps_its_array_name(stored_arrays, tmp_path):
    with (tmp_path / "original.model").open("wb") as file:
        np.savez(file, **stored_arrays, **{"symmetry.near_axis": np.array([0.0, 1.0, 0.0])})
    model = load_model(tmp_path / "original.model")
    assert list(model.part.symmetry.near_axis) == [0, 1, 0]
    save_model(model, tmp_path / "copy.model")
    with np.load(tmp_path / "copy.model") as saved_arrays:
        assert list(saved_arrays["symmetry.near_axis"]) == [0, 1, 0]


def test_stored_model_recognizes_its_part(model):
    camera = Camera.pinhole(320, 240, model.focal)
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    camera_from_part = Pose(make_rotation_to_z(-np.array(model.settings.up)), np.array([0.01, -0.005, 0.45]))
    renderer = ObjectRenderer(model.part, model.settings)
    (image,) = renderer.render_images(camera_from_part, pinhole, 1, np.random.default_rng(0))
    (detection,) = Recognizer([model]).recognize(image, camera).detections
    assert np.linalg.norm(detection.pose.apply(model.part.centre) - camera_from_part.translation) < 0.003
    assert detection.pose.rotation[:, 2] @ camera_from_part.rotation[:, 2] > np.cos(np.radians(2))
