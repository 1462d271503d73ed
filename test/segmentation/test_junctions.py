import numpy as np
import pytest
from drawings import draw_half_plane, draw_polygon, quantize_image

from robust_perception.segmentation.junctions import GRID_CELL_SIZE_PX, count_features, find_junctions
from robust_perception.segmentation.segmenter import detect_edges

CORNERS = np.array([[20.3, 25.1], [95.6, 15.2], [105.4, 90.7], [30.2, 100.5]])


def detect_junctions(intensities, noise_sigma=1.0, rng=None):
    edge_map = detect_edges(quantize_image(intensities, noise_sigma, rng))
    return edge_map, find_junctions(edge_map.edgels, edge_map.segments)


def test_polygon_gives_its_corners_and_clockwise_triples():
    edge_map, junctions = detect_junctions(60 + 120 * draw_polygon(120, CORNERS))
    distances = np.linalg.norm(junctions.pixels[:, None] - CORNERS, axis=2)
    corner_indices = distances.argmin(1)
    assert sorted(corner_indices) == [0, 1, 2, 3]
    assert distances.min(1).max() < 0.3
    first, arm = np.nonzero(junctions.triples >= 0)
    second = junctions.triples[first, arm]
    assert list(corner_indices[second]) == list((corner_indices[first] + 1) % 4)
    sides = CORNERS[corner_indices[second]] - CORNERS[corner_indices[first]]
    assert junctions.arm_directions[first, arm] == pytest.approx(
        sides / np.linalg.norm(sides, axis=1)[:, None], abs=0.05
    )
    assert len(first) >= 3  # The start of a closed chain splits one side into two segments.
    assert list(count_features(edge_map.segments, junctions)[1:]) == [4, 0, len(first)]


def test_staircase_contour_gives_no_triple():
    quadrant = draw_half_plane(100, (40, 0), 0) * draw_half_plane(100, (0, 35), np.pi / 2)
    _, junctions = detect_junctions(60 + 120 * np.maximum(quadrant, draw_half_plane(100, (0, 65), np.pi / 2)))
    assert len(junctions.pixels) == 2
    assert (junctions.triples < 0).all()


def test_three_regions_give_one_three_arm_junction():
    point = np.array([50.4, 49.7])
    angles = np.radians([10, 135, 250, 370])
    wedges = [
        draw_half_plane(100, point, a + np.pi / 2) * draw_half_plane(100, point, b - np.pi / 2)
        for a, b in zip(angles, angles[1:], strict=False)
    ]
    _, junctions = detect_junctions(np.tensordot([50, 130, 210], wedges, 1) / np.sum(wedges, axis=0))
    assert len(junctions.pixels) == 1
    assert junctions.pixels[0] == pytest.approx(point, abs=0.5)
    directions = np.arctan2(junctions.arm_directions[0, :, 1], junctions.arm_directions[0, :, 0]) % (2 * np.pi)
    assert np.sort(directions) == pytest.approx(angles[:3], abs=0.12)


@pytest.mark.parametrize("opening_angle", np.radians([60, 90, 120]))
def test_covariances_agree_with_monte_carlo(opening_angle):
    rng = np.random.default_rng(2)
    point = np.array([40.3, 40.6])
    positions = []
    covariances = []
    wedge = draw_half_plane(110, point, 0.2 + np.pi / 2) * draw_half_plane(110, point, 0.2 + opening_angle - np.pi / 2)
    for _ in range(300):
        _, junctions = detect_junctions(80 + 60 * wedge, 3.0, rng)
        for index in np.flatnonzero(np.linalg.norm(junctions.pixels - point, axis=1) < 3):
            positions.append(junctions.pixels[index])
            covariances.append(junctions.covariances[index])
    assert len(positions) > 270
    ratios = np.linalg.eigvals(np.linalg.solve(np.mean(covariances, axis=0), np.cov(np.transpose(positions)))) ** 0.5
    assert ratios.real == pytest.approx([1, 1], abs=0.35)


def test_dense_junctions_have_positive_covariances_and_are_all_in_grid():
    blocks = np.kron(np.random.default_rng(3).integers(0, 2, (30, 40)), np.ones((14, 14)))
    _, junctions = detect_junctions(50 + 150 * blocks)
    assert len(junctions.pixels) > 300
    assert np.linalg.eigvalsh(junctions.covariances).min() > 0
    grid_indices = []
    for (row, column), index in np.ndenumerate(junctions.grid.heads):
        while index >= 0:
            assert list(junctions.pixels[index] // GRID_CELL_SIZE_PX) == [column, row]
            grid_indices.append(index)
            index = junctions.grid.next_indices[index]
    assert sorted(grid_indices) == list(range(len(junctions.pixels)))


def test_uniform_image_has_no_features():
    edge_map, junctions = detect_junctions(np.full((40, 40), 90.0))
    assert list(count_features(edge_map.segments, junctions)) == [0, 0, 0, 0]
