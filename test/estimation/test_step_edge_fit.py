"""The step fit on images of straight edges that are blurred in closed form, and the refinement that uses it."""

import numpy as np
import pytest
from refinement_scenes import (
    EXACT_SETTINGS,
    compute_vertex_error,
    get_demo_images,
    get_mesh,
    make_edge_modality,
    perturb_pose,
)
from scipy.special import ndtr

from robust_perception.estimation.edge_strips import NO_MASK
from robust_perception.estimation.profiles import STRIP_WIDTH_PX, extract_profiles
from robust_perception.estimation.refinement import refine_pose
from robust_perception.estimation.sharp_edge_refinement import fit_sharp_edges
from robust_perception.estimation.step_edge_fit import fit_step_edges
from robust_perception.rendering.edges import MAX_NEIGHBOR_DISTANCE_PX
from robust_perception.simulation.parts import demo_part

IMAGE_SIZE_PX = 400
SAMPLE_COUNT = 45
NORMAL = np.array([np.cos(0.4), np.sin(0.4)])
CENTER = np.full(2, IMAGE_SIZE_PX / 2)
DISTANCES_PX = (np.dstack(np.indices((IMAGE_SIZE_PX, IMAGE_SIZE_PX))[::-1]) - CENTER) @ NORMAL
SAMPLE_PIXELS = CENTER + 7 * np.outer(np.arange(SAMPLE_COUNT) - SAMPLE_COUNT // 2, [-NORMAL[1], NORMAL[0]])


def render_step(offset_px, blur_px=0.9):
    """Return a step from 0 to 1 at `offset_px` along NORMAL from the samples."""
    return ndtr((DISTANCES_PX - offset_px) / blur_px)


def measure_steps(levels, noise_sigma=1.0, neighbor_distance_px=MAX_NEIGHBOR_DISTANCE_PX, valid_mask=NO_MASK):
    noisy_levels = np.random.default_rng(0).normal(np.atleast_3d(levels), noise_sigma)
    image = np.rint(noisy_levels).clip(0, 255).astype(np.uint8)
    profiles = extract_profiles(image, valid_mask, SAMPLE_PIXELS, np.tile(NORMAL, (SAMPLE_COUNT, 1)), STRIP_WIDTH_PX)
    neighbor_distances = np.tile([float(MAX_NEIGHBOR_DISTANCE_PX), neighbor_distance_px], (SAMPLE_COUNT, 1))
    return fit_step_edges(profiles, neighbor_distances, np.zeros(SAMPLE_COUNT, bool), noise_sigma)


@pytest.mark.parametrize(("offset_px", "blur_px", "height"), [(0.3, 0.9, 80), (-0.6, 0.7, -60), (0.45, 1.3, 80)])
def test_offset_blur_and_contrast_are_those_of_the_step(offset_px, blur_px, height):
    steps = measure_steps(120 + height * (render_step(offset_px, blur_px) - 0.5))
    assert steps.offsets == pytest.approx(offset_px, abs=0.1)
    assert steps.offsets.mean() == pytest.approx(offset_px, abs=0.02)
    assert steps.blur_px == pytest.approx(np.hypot(blur_px, 12**-0.5), rel=0.1)  # A bin is one pixel wide.
    assert steps.contrasts == pytest.approx(height / 240, abs=0.03)
    assert not steps.is_saturated.any()


def test_sigmas_match_the_scatter_that_noise_causes():
    steps = measure_steps(100 + 30 * render_step(0.2), noise_sigma=4.0)
    assert 0.5 < np.sqrt(np.mean(((steps.offsets - 0.2) / steps.sigmas) ** 2)) < 1.5


def test_known_neighboring_edge_does_not_bias_the_offset():
    levels = 60 + 70 * render_step(0.2) + 70 * render_step(3.2)
    error_px = measure_steps(levels, neighbor_distance_px=3.0).offsets.mean() - 0.2
    unmodeled_error_px = measure_steps(levels).offsets.mean() - 0.2
    assert abs(error_px) < 0.1 < abs(unmodeled_error_px)


def test_edge_between_colors_of_equal_brightness_is_located():
    steps = measure_steps([140, 100, 60] + render_step(0.3)[..., None] * [-80, 0, 80])
    assert steps.offsets == pytest.approx(0.3, abs=0.1)


def test_flat_and_masked_profiles_have_no_measurement():
    assert np.isinf(measure_steps(np.full(DISTANCES_PX.shape, 100.0)).sigmas).all()
    valid_mask = np.ones(DISTANCES_PX.shape, np.uint8)
    valid_mask[: IMAGE_SIZE_PX // 2] = 0
    sigmas = measure_steps(80 + 80 * render_step(0.0), valid_mask=valid_mask).sigmas
    assert np.isinf(sigmas[:22]).all()
    assert np.isfinite(sigmas[24:]).all()


def test_clipped_side_is_flagged_as_saturated():
    assert measure_steps(100 + 200 * render_step(0.0)).is_saturated.all()


def test_step_fit_lowers_the_error_on_sharp_parts():
    part = demo_part()
    mesh = get_mesh(part)
    rng = np.random.default_rng(0)
    errors = []
    for labeled in get_demo_images()[:40]:
        modality = make_edge_modality(labeled.image)
        learned = refine_pose(mesh, [modality], perturb_pose(labeled.pose, rng), EXACT_SETTINGS)
        sharp = fit_sharp_edges(mesh, learned)
        errors.append([compute_vertex_error(part, each.pose, labeled.pose) for each in (learned, sharp)])
    learned_error, sharp_error = np.median(errors, axis=0)
    assert sharp_error < learned_error
