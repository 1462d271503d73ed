"""Train a box viewed from around one corner, whose edges and junctions are known."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from solids import make_box, make_part

from robust_perception.detection.correspondence_search import MatchingContext
from robust_perception.detection.feature_schema import FeatureTable
from robust_perception.detection.relation_features import compute_relation_features
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.prediction.model_file import load_model, save_model
from robust_perception.prediction.relations import (
    ARMS_COLUMN,
    DETECTABILITY_COLUMN,
    MAX_JUNCTION_COUNT,
    POSITION_COLUMN,
)
from robust_perception.prediction.statistics import compute_z_scores
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW, RELIABILITY_ROW, X_ROW, Z_ROW
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.segmentation.junctions import find_junctions
from robust_perception.segmentation.segmenter import detect_edges
from robust_perception.settings import TrainingSettings
from robust_perception.training import train

HALF_EXTENTS_M = np.array([0.03, 0.02, 0.0125])
CAMERA = Camera.pinhole(320, 240, 900.0)
PINHOLE = Pinhole(900.0, 160.0, 120.0, 320, 240)
SETTINGS = TrainingSettings(0.45, 0.55, up=(1, 1, 1), max_tilt_deg=14)


@pytest.fixture(scope="module")
def model():
    return train(make_part(make_box(2000 * HALF_EXTENTS_M), name="blöck; $x"), CAMERA, SETTINGS)


@pytest.fixture
def model_path(model, tmp_path):
    save_model(model, tmp_path / "box.model")
    return tmp_path / "box.model"


def test_features_lie_on_edges_and_most_are_detectable(model):
    table = model.viewpoint_model.features.swapaxes(0, 1)[:, model.viewpoint_model.edge_ids >= 0]
    assert (np.isclose(np.abs(table[X_ROW : Z_ROW + 1].T), HALF_EXTENTS_M, atol=1e-6).sum(1) >= 2).all()
    assert SETTINGS.feature_threshold <= table[DETECTABILITY_ROW].min()
    assert 0.6 < table[DETECTABILITY_ROW].mean() < 1
    assert table[RELIABILITY_ROW].mean() > 0.6


def test_junctions_are_corners_with_arms_along_edges(model):
    table = model.relations.junctions
    junctions = table[table[..., DETECTABILITY_COLUMN] > 0]
    assert 4 < len(junctions) / len(table) < 7.5
    assert junctions[:, DETECTABILITY_COLUMN].min() >= SETTINGS.relation_threshold
    positions = junctions[:, POSITION_COLUMN:ARMS_COLUMN]
    arms = junctions[:, ARMS_COLUMN:DETECTABILITY_COLUMN].reshape(-1, 3, 3)
    assert np.quantile(np.linalg.norm(np.abs(positions) - HALF_EXTENTS_M, axis=1), 0.95) < 0.001
    inward_components = -arms * np.sign(positions)[:, None]
    assert np.mean(inward_components[:, :2].max(2) > 0.99) > 0.97


def test_triples_run_clockwise_along_an_edge(model):
    view_indices, rows = np.nonzero(model.relations.triples[..., 0] >= 0)
    assert len(view_indices) > 2 * len(model.viewpoint_model.edge_ids)
    triples = model.relations.triples[view_indices, rows]
    endpoints = model.relations.junctions[view_indices[:, None], triples, POSITION_COLUMN:ARMS_COLUMN]
    assert np.mean((np.sign(endpoints[:, 0]) != np.sign(endpoints[:, 1])).sum(1) == 1) > 0.97
    projected = endpoints @ model.viewpoint_model.rotations[view_indices, :2].swapaxes(1, 2)
    assert np.mean(np.linalg.det(projected) > 0) > 0.6  # Interior edges occur in both directions.


def test_relations_match_only_at_ground_truth_pose(model):
    roll = np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]])
    pose = Pose(roll @ make_rotation_to_z(-np.ones(3) / 3**0.5), np.array([0.01, -0.005, 0.48]))
    poses = np.tile(np.column_stack([pose.rotation, pose.translation]), (5, 1, 1))
    poses[1, :, :3] *= [1, -1, -1]  # a symmetric equivalent
    poses[2, 0, 3] += 0.003
    poses[3, :, :3] = np.eye(3)  # outside the viewing region
    poses[4, 0, 3] = np.nan
    original_poses = poses.copy()
    image_values = []
    for image in ObjectRenderer(model.part, SETTINGS).render_images(pose, PINHOLE, 20, np.random.default_rng(0)):
        edge_map = detect_edges(image)
        context = MatchingContext(model.viewpoint_model, edge_map.scanline_index, PINHOLE)
        junctions = find_junctions(edge_map.edgels, edge_map.segments)
        features = FeatureTable.zeros(len(poses))
        compute_relation_features(model.relations, context, junctions, poses, features)
        image_values.append(features.values)
    np.testing.assert_array_equal(poses, original_poses)
    means = FeatureTable(np.mean(image_values, axis=0))
    matched_weights = means["matched_junction_weight"]
    missed_weights = means["missed_junction_weight"]
    assert matched_weights[0] > max(2, missed_weights[0])
    assert means["matched_triple_weight"][0] > 0.5
    assert means["three_arm_junction_weight"][0] > 0.1
    assert means.values[1] == pytest.approx(means.values[0], rel=1e-3)
    assert matched_weights[2] < 0.1
    assert matched_weights[2] + missed_weights[2] == pytest.approx(matched_weights[0] + missed_weights[0], rel=0.3)
    assert not means.values[3:].any()


def test_statistics_match_box_segment_count_and_flag_large_errors(model):
    assert model.statistics.count_means[:, 0] == pytest.approx(10, abs=4)
    class_count = len(model.classes.representative_views)
    z_scores = compute_z_scores(
        model.statistics, np.arange(class_count), np.full(class_count, 0.9), np.full(class_count, 1.0)
    )
    assert z_scores.min() > 1.5


def test_thresholds_of_one_give_a_loadable_model(model, tmp_path):
    settings = replace(SETTINGS, max_tilt_deg=0, feature_threshold=1, relation_threshold=1)
    save_model(train(model.part, CAMERA, settings), tmp_path / "strict.model")
    detectabilities = load_model(tmp_path / "strict.model").relations.junctions[..., DETECTABILITY_COLUMN]
    assert set(detectabilities.ravel()) <= {0, 1}


def test_model_file_round_trip(model, model_path):
    loaded = load_model(model_path)
    assert (loaded.part.name, loaded.settings, loaded.focal) == (model.part.name, SETTINGS, 900)
    np.testing.assert_array_equal(loaded.part.vertices, model.part.vertices)
    np.testing.assert_array_equal(loaded.part.symmetry.rotations, model.part.symmetry.rotations)
    for attribute in ("viewpoint_model", "classes", "relations", "statistics"):
        for expected, actual in zip(getattr(model, attribute), getattr(loaded, attribute), strict=True):
            np.testing.assert_array_equal(actual, expected)
            assert np.asarray(actual).dtype == np.asarray(expected).dtype


def test_failed_write_preserves_existing_file_and_removes_temporary_file(model, model_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    original_bytes = model_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space"):
        save_model(replace(model, focal=1.0), model_path)
    assert model_path.read_bytes() == original_bytes
    assert list(model_path.parent.iterdir()) == [model_path]


def read_arrays(path):
    with np.load(path) as archive:
        return dict(archive)


def write_modified_copy(path, name, array):
    np.savez(path.with_suffix(".npz"), **read_arrays(path) | {name: array})
    return path.with_suffix(".npz")


def test_every_array_is_validated(model_path):
    for name, array in read_arrays(model_path).items():
        if name == "header" or not array.size:
            continue
        corrupt_arrays = [array.astype(complex), array[..., None]]
        if array.dtype != np.uint8:
            corrupt_arrays.append(np.full_like(array, np.nan if array.dtype.kind == "f" else -2))
        for corrupt_array in corrupt_arrays:
            with pytest.raises(InputError, match=name):
                load_model(write_modified_copy(model_path, name, corrupt_array))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("relations.triples", MAX_JUNCTION_COUNT - 1),
        ("relations.junctions", 2),
        ("statistics.families", 99),
        ("statistics.scales", 0),
        ("statistics.count_covariances", 0),
        ("classes.members", 10_000),
        ("atlas.views", 10_000),
        ("atlas.radius", 5),
    ],
)
def test_out_of_range_values_are_rejected(model_path, name, value):
    array = np.full_like(read_arrays(model_path)[name], value)
    with pytest.raises(InputError, match=name):
        load_model(write_modified_copy(model_path, name, array))


def test_unexpected_array_is_rejected_by_name(model_path):
    with pytest.raises(InputError, match=r"unexpected arrays.*part\.extra"):
        load_model(write_modified_copy(model_path, "part.extra", np.zeros(1)))


def test_unsupported_version_is_rejected_with_remedy(model_path):
    header = json.loads(read_arrays(model_path)["header"].tobytes()) | {"version": 99}
    with pytest.raises(InputError, match=r"version 99.*train the part again"):
        load_model(write_modified_copy(model_path, "header", np.frombuffer(json.dumps(header).encode(), np.uint8)))
