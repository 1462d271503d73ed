import numpy as np
import pytest
from drawings import draw_disc, draw_half_plane, draw_polygon, make_pixel_grid, quantize_image

from robust_perception.segmentation import scanline_index
from robust_perception.segmentation.segmenter import detect_edges
from robust_perception.sensors.noise import estimate_noise


def compute_normal_offsets(pixels, point, angle):
    return (pixels - point) @ [np.cos(angle), np.sin(angle)]


def get_segment_lengths(segments):
    return segments.spans[:, 1] - segments.spans[:, 0]


@pytest.mark.parametrize("angle", np.radians([0, 10, 33, 45, 90, 128, 200, 301]))
def test_edgels_lie_on_straight_edge_with_normals_towards_bright_side(angle):
    point = np.array([40.3, 39.6])
    edgels = detect_edges(quantize_image(60 + 120 * draw_half_plane(80, point, angle))).edgels
    assert len(edgels.pixels) > 65
    assert np.abs(compute_normal_offsets(edgels.pixels, point, angle)).max() < 0.08
    assert (edgels.normals @ [np.cos(angle), np.sin(angle)]).min() > np.cos(np.radians(3))


def test_isoluminant_color_edge_is_detected():
    step = draw_half_plane(60, (30.2, 0), 0)
    edgels = detect_edges(quantize_image(np.dstack([80 + 80 * step, 120 + 0 * step, 160 - 80 * step]))).edgels
    assert len(edgels.pixels) > 45
    assert edgels.pixels[:, 0] == pytest.approx(30.2, abs=0.08)


@pytest.mark.parametrize("noise_sigma", [1.0, 3.0, 8.0])
def test_noise_estimate_is_robust_to_edges_and_shading(noise_sigma):
    intensities = 70 + 0.1 * make_pixel_grid(400)[0] + 60 * draw_disc(400, (200, 200), 90)
    assert estimate_noise(quantize_image(intensities, noise_sigma)).sigma == pytest.approx(
        np.hypot(noise_sigma, 12**-0.5), rel=0.15
    )


def test_noise_model_fits_intensity_dependent_variance():
    intensities = 10 + 0.4 * make_pixel_grid(560)[0]
    noise = estimate_noise(quantize_image(intensities, np.sqrt(2 + 0.05 * intensities)))
    for intensity in (40, 200):
        assert np.sqrt(noise.variance_offset + noise.variance_slope * intensity) == pytest.approx(
            np.sqrt(2 + 0.05 * intensity), rel=0.2
        )


def test_noise_and_smooth_shading_give_no_edges():
    assert len(detect_edges(quantize_image(np.full((300, 300), 128.0), 5)).edgels.pixels) < 30
    ramp_edgels = detect_edges(quantize_image(20 + 3.5 * make_pixel_grid(60)[0], 0.5)).edgels.pixels
    assert not (np.abs(ramp_edgels[:, 0] - 29.5) < 23).any()  # The outermost pixels have only one flank.


@pytest.mark.parametrize(("contrast", "noise_sigma"), [(40, 2), (100, 3)])
def test_sigmas_agree_with_monte_carlo(contrast, noise_sigma):
    rng = np.random.default_rng(1)
    edgel_errors = []
    segment_errors = []
    for _ in range(150):
        point = 48 + rng.random(2)
        angle = rng.uniform(0, 2 * np.pi)
        edge_map = detect_edges(quantize_image(70 + contrast * draw_half_plane(96, point, angle), noise_sigma, rng))
        longest = get_segment_lengths(edge_map.segments).argmax()
        rows = slice(*edge_map.segments.spans[longest])
        errors = compute_normal_offsets(edge_map.edgels.pixels[rows], point, angle)
        edgel_errors += list(errors / edge_map.edgels.sigmas[rows])
        segment_errors.append(errors.mean() / edge_map.segments.sigmas[longest])
    assert 0.65 < np.std(edgel_errors) < 1.35
    assert 0.65 < np.std(segment_errors) < 1.35


def test_polygon_is_split_into_its_sides():
    corners = np.array([[20.0, 25], [95, 15], [105, 90], [30, 100]])
    segments = detect_edges(quantize_image(60 + 120 * draw_polygon(120, corners), 1)).segments
    is_long = get_segment_lengths(segments) > 10
    assert np.abs(segments.arc_angles[is_long]).max() < 0.1
    midpoints = (corners + np.roll(corners, 1, axis=0)) / 2
    distances = np.linalg.norm(segments.boxes[is_long, None, :2] - midpoints, axis=2)
    assert distances.min(0).max() < 4
    assert is_long.sum() <= 5  # The start of a closed chain splits one side.


def test_circle_is_segmented_as_arcs():
    edge_map = detect_edges(quantize_image(60 + 120 * draw_disc(120, (60.4, 59.7), 40), 1))
    assert np.abs(np.linalg.norm(edge_map.edgels.pixels - [60.4, 59.7], axis=1) - 40).max() < 0.15
    assert len(edge_map.segments.spans) <= 3
    assert 0.75 < np.abs(edge_map.segments.arc_angles).sum() / (2 * np.pi) < 1.05


def test_thread_count_keeps_edgels_and_valid_mask_removes_masked_ones():
    image = quantize_image(60 + 120 * draw_disc(700, (350, 350), 300), 2)
    unmasked = detect_edges(image)
    valid_mask = np.full((700, 700), 255, np.uint8)
    assert np.array_equal(detect_edges(image, thread_count=2).edgels.pixels, unmasked.edgels.pixels)
    assert np.diff(unmasked.edgels.chain_offsets).max() > 1600  # Band boundaries do not split the chain.
    valid_mask[:, 350:] = 0
    masked = detect_edges(image, valid_mask).edgels.pixels
    assert masked[:, 0].max() < 350
    assert len(masked) == pytest.approx(len(unmasked.edgels.pixels) / 2, rel=0.03)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 50, 3), (50, 2, 1), (7, 7, 1), (13, 13, 3)])
def test_tiny_images_give_no_segments(shape):
    assert len(detect_edges(np.full(shape, 9, np.uint8)).segments.spans) == 0


@pytest.mark.parametrize("angle", np.radians([5, 40, 85, 150]))
def test_search_line_finds_nearest_edge_within_angle_tolerance(angle):
    point = np.array([50.0, 50.0])
    normal = np.array([np.cos(angle), np.sin(angle)])
    intensities = 60 + 100 * draw_half_plane(100, point, angle) - 100 * draw_half_plane(100, point + 7 * normal, angle)
    search_lines = scanline_index.make_search_lines(0)
    start_offsets = np.array([-2.3, 0.4, 5.2, 0.0, 90.0])
    search_lines.floats[[scanline_index.U_ROW, scanline_index.V_ROW], :5] = (point + start_offsets[:, None] * normal).T
    search_lines.floats[[scanline_index.NORMAL_U_ROW, scanline_index.NORMAL_V_ROW], :5] = normal[:, None]
    search_lines.floats[[scanline_index.NORMAL_U_ROW, scanline_index.NORMAL_V_ROW], 3] = (
        np.cos(angle + 0.6),
        np.sin(angle + 0.6),
    )
    scanline_index.find_nearest_edges(detect_edges(quantize_image(intensities)).scanline_index, search_lines, 5, 20)
    expected = [2.3, -0.4, 1.8, scanline_index.NO_MATCH_OFFSET, scanline_index.NO_MATCH_OFFSET]
    assert search_lines.floats[scanline_index.OFFSET_ROW, :5] == pytest.approx(expected, abs=0.12)
    assert list(search_lines.floats[scanline_index.CANDIDATE_COUNT_ROW, :5]) == [2, 2, 2, 0, 0]
    assert list(search_lines.floats[scanline_index.INSIDE_ROW, :5]) == [1, 1, 1, 1, 0]
