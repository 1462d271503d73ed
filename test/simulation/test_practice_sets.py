"""Procedural parts, their near twins, and domain randomisation."""

import cv2
import numpy as np
import pytest
import trimesh

from robust_perception.evaluation.dataset import Dataset
from robust_perception.rendering.sensor import Sensor
from robust_perception.simulation.domain_randomization import deform_vertices
from robust_perception.simulation.practice import write_practice_sets
from robust_perception.simulation.shapes import BASE_SHAPE_FACTORIES, near_twin, random_part


def compute_edge_density(dataset):
    return np.mean([cv2.Canny(dataset.load_view(target)[0], 30, 60).mean() for target in dataset.targets])


@pytest.mark.parametrize("seed", range(len(BASE_SHAPE_FACTORIES)))
def test_random_part_is_one_solid_and_its_twin_differs_by_one_feature(seed):
    part, twin = (
        trimesh.Trimesh(source.vertices, source.faces, process=False) for source in (random_part(seed), near_twin(seed))
    )
    assert part.is_watertight
    assert part.body_count == 1
    assert 0.003 < abs(twin.volume / part.volume - 1) < 0.31


def test_random_part_is_deterministic_for_a_seed():
    assert np.array_equal(random_part(0).vertices, random_part(0).vertices)


def test_deformation_has_the_requested_rms_and_zero_mean():
    points = trimesh.creation.icosphere(2, 0.03).vertices
    displacements = deform_vertices(points, 0.06, 4e-4, np.random.default_rng(0)) - points
    assert np.sqrt(np.mean(np.sum(displacements**2, axis=1))) == pytest.approx(4e-4)
    assert displacements.mean(0) == pytest.approx(0, abs=1e-12)


def test_sharpening_overshoots_on_both_sides_of_an_edge():
    step = np.tile(np.repeat(np.float32([0.2, 0.6]), 20), (8, 1))[..., None]
    row = Sensor(0.5, 1.0, 1e9, 0.0, sharpening=1.0).expose_image(step, 1, np.random.default_rng(0))[4, :, 0]
    assert (row[0], row[-1]) == (51, 153)
    assert row[19] < 40
    assert row[20] > 164


def test_datasets_share_one_model_and_wear_adds_edges(tmp_path):
    write_practice_sets(tmp_path / "clean", tmp_path / "worn", part_count=1)
    clean = Dataset(tmp_path / "clean")
    worn = Dataset(tmp_path / "worn")
    assert clean.get_mesh_path(1).read_bytes() == worn.get_mesh_path(1).read_bytes()
    assert clean.read_distance_range(1) == worn.read_distance_range(1)
    assert clean.load_view(clean.targets[0])[1].focal == worn.load_view(worn.targets[0])[1].focal
    assert compute_edge_density(worn) > 2 * compute_edge_density(clean)
