"""Parts that are bent against their CAD file."""

from dataclasses import replace

import numpy as np
import pytest
from recognition_scenes import CAMERA, list_reason_codes, list_wrong_greens, make_bin

from robust_perception import Pose, Recognizer, Settings
from robust_perception.diagnosis.shape_deviation import compute_deviation_covariance, estimate_shape_deviation
from robust_perception.simulation.path_tracing.part_variants import bend_mesh
from robust_perception.simulation.path_tracing.training_parts import Mesh


def test_only_a_deviation_that_most_parts_share_counts():
    assert estimate_shape_deviation([0.0, 0.1, 0.9]) == 0
    assert estimate_shape_deviation([0.9, 0.9]) == 0
    assert estimate_shape_deviation([0.0, 0.5, 0.9]) == pytest.approx(0.5, rel=0.1)


def test_a_deviation_affects_the_distance_most_unless_depth_is_measured():
    pose = Pose(np.eye(3), np.array([0.0, 0.0, 0.5]))
    image_sigmas, depth_sigmas = (
        np.sqrt(compute_deviation_covariance(0.5, pose, 0.04, 1000, has_depth).diagonal())
        for has_depth in (False, True)
    )
    assert image_sigmas[2] / image_sigmas[0] == pytest.approx(0.5 / 0.04, rel=0.01)
    assert depth_sigmas[:3] == pytest.approx([image_sigmas[0]] * 3)


def test_bent_parts_are_named_and_give_no_wrong_green(demo_model):
    part = demo_model.part
    codes = set()
    for seed in range(4):
        vertices = bend_mesh(Mesh(part.vertices, part.faces), part.diameter, 0.0008, np.random.default_rng(seed))
        simulated = make_bin([replace(part, vertices=vertices)], 6, seed)
        image = simulated.photograph()
        assert not list_wrong_greens(Recognizer([demo_model]).recognize(image, CAMERA), simulated.truth, part)
        # With a wide tolerance, the shared deviation is what withholds green.
        codes.update(list_reason_codes(Recognizer([demo_model], Settings(tolerance_mm=16)).recognize(image, CAMERA)))
    assert "part_shape" in codes
