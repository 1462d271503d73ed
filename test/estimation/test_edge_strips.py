"""The learned edge model, on analytic edges at known offsets."""

import numpy as np
import pytest
from scipy.special import ndtr

from robust_perception.estimation.edge_samples import GEOMETRY_NAMES, EdgeSamples
from robust_perception.estimation.edge_strips import NO_MASK, PRESENCE_OUTPUT, measure_strips

IMAGE_SIZE = 400
SAMPLE_COUNT = 50
OUTLINE_GEOMETRY = {
    "is_occluding": 1,
    "is_outline": 1,
    "dihedral_angle": np.pi / 2,
    "neighbor_proximity_behind": 0.07,
    "neighbor_proximity_ahead": 0.07,
    "view_cosine_behind": 0.9,
    "view_cosine_ahead": -0.4,
    "slope_behind": 0.4,
    "slope_ahead": 0.9,
}


def measure_straight_edge(compute_level, angle=0.4, noise_sigma=1.5, valid_mask=NO_MASK):
    """Measure along a straight outline. `compute_level` maps the signed distance from it to a grey level or colour."""
    normal = np.array([np.cos(angle), np.sin(angle)])
    distances = (np.dstack(np.meshgrid(np.arange(IMAGE_SIZE), np.arange(IMAGE_SIZE))) - IMAGE_SIZE / 2) @ normal
    levels = np.atleast_3d(compute_level(distances))
    image = np.round(levels + np.random.default_rng(0).normal(0, noise_sigma, levels.shape)).astype(np.uint8)
    pixels = IMAGE_SIZE / 2 + np.outer((np.arange(SAMPLE_COUNT) - SAMPLE_COUNT / 2) * 7, [-normal[1], normal[0]])
    geometry = np.tile(np.float32([OUTLINE_GEOMETRY.get(name, 0) for name in GEOMETRY_NAMES]), (SAMPLE_COUNT, 1))
    samples = EdgeSamples(*[None] * len(EdgeSamples._fields))
    samples = samples._replace(pixels=pixels, normals=np.tile(normal, (SAMPLE_COUNT, 1)), geometry=geometry)
    return measure_strips(image, valid_mask, samples, noise_sigma, 1.2)


@pytest.mark.parametrize("angle", [0.0, 0.4, np.pi / 4, 4.0])
@pytest.mark.parametrize(("offset", "blur_sigma"), [(0.3, 0.7), (-1.6, 1.0)])
def test_the_offset_of_a_step_is_recovered(angle, offset, blur_sigma):
    strips = measure_straight_edge(lambda distance: 160 - 90 * ndtr((distance - offset) / blur_sigma), angle)
    assert strips.offsets.mean() == pytest.approx(offset, abs=0.2)
    assert np.median(strips.sigmas) < 0.3
    assert strips.polarities.max() < -0.5


def test_a_faint_step_has_a_larger_sigma():
    strong, faint = (
        measure_straight_edge(lambda distance, height=height: 100 + height * ndtr(distance / 0.9), noise_sigma=4.0)
        for height in (90, 12)
    )
    assert np.median(faint.sigmas) > 1.5 * np.median(strong.sigmas)


def test_an_edge_of_colour_alone_is_located():
    strips = measure_straight_edge(
        lambda distance: 100 + np.multiply.outer(ndtr(distance / 0.9 - 1) - 0.5, [80, 0, -80])
    )
    assert strips.offsets.mean() == pytest.approx(0.9, abs=0.2)


def test_flat_and_invalid_pixels_give_no_observation():
    def compute_step(distance):
        return 60 + 120 * ndtr(distance)

    valid_mask = np.ones((IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    flat = measure_straight_edge(lambda distance: 100 + 0 * distance)
    step = measure_straight_edge(compute_step, valid_mask=valid_mask)
    assert np.mean(flat.sigmas > 1) > 0.9
    assert flat.outputs[:, PRESENCE_OUTPUT].mean() < -1 < 0 < step.outputs[:, PRESENCE_OUTPUT].mean()
    assert np.isfinite(step.sigmas).all()
    assert np.isinf(measure_straight_edge(compute_step, valid_mask=1 - valid_mask).sigmas).all()
