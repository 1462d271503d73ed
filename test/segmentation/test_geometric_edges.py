from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from robust_perception.geometry.pinhole import Pinhole
from robust_perception.segmentation import edge_field
from robust_perception.segmentation.geometric_edges import detect_geometric_edges

CENTER = np.array([100.3, 74.6])
RADIUS_PX = 50.0
FOCAL_PX = 800.0


def compute_radii(pixels):
    return np.linalg.norm(pixels - CENTER, axis=-1)


def make_disk_coverage():
    return (RADIUS_PX + 0.5 - compute_radii(np.mgrid[:203, :151].T)).clip(0, 1)


def make_disk_image(contrast=90):
    noise = np.random.default_rng(0).normal(0, 1.5, (151, 203))
    return (cv2.GaussianBlur(70 + contrast * make_disk_coverage(), (0, 0), 0.6) + noise).astype(np.uint8)[..., None]


def trace_edges(pixels, valid_mask=None, depth=None, scale=1.0, thread_count=1):
    field = edge_field.compute_edge_field(pixels, edge_field.MAX_DIAMETER_PX / scale, depth, FOCAL_PX, thread_count)
    return detect_geometric_edges(field, pixels, valid_mask)


def compute_outline_recall(edge_map, tolerance_px):
    """The fraction of the disk's 72 sectors that have an edgel within `tolerance_px` of the outline."""
    pixels = edge_map.edgels.pixels
    du, dv = (pixels[np.abs(compute_radii(pixels) - RADIUS_PX) < tolerance_px] - CENTER).T
    return len(np.unique(np.degrees(np.arctan2(dv, du)) % 360 // 5)) / 72


@pytest.mark.parametrize(("scale", "channel_count"), [(1.0, 1), (1.0, 3), (0.7, 1)])
def test_outline_is_found_at_its_position(scale, channel_count):
    edge_map = trace_edges(make_disk_image().repeat(channel_count, 2), scale=scale)
    assert compute_outline_recall(edge_map, 0.6 / scale) > 0.95
    is_on_outline = np.abs(compute_radii(edge_map.edgels.pixels) - RADIUS_PX) < 1
    np.testing.assert_allclose(edge_map.edgels.pixels[is_on_outline].mean(0), CENTER, atol=2)


def test_depth_reveals_part_of_an_outline_without_contrast():
    pixels = make_disk_image(contrast=0)
    depth = 0.6 - 0.01 * make_disk_coverage().round() + np.random.default_rng(1).normal(0, 1e-4, (151, 203))
    assert compute_outline_recall(trace_edges(pixels), 2.0) < 0.1
    assert compute_outline_recall(trace_edges(pixels, depth=depth.astype(np.float32)), 2.0) > 0.35


def test_the_outline_direction_points_off_the_disk():
    field = edge_field.compute_edge_field(make_disk_image(), 2 * RADIUS_PX)
    angles = np.linspace(0, 2 * np.pi, 24)
    normals = np.column_stack([np.cos(angles), np.sin(angles)])
    columns, rows = ((CENTER + RADIUS_PX * normals + 0.5) / 2).astype(int).T
    directions = field.directions[[edge_field.OUTLINE_U_PLANE, edge_field.OUTLINE_V_PLANE]][:, rows, columns].T
    assert (directions * normals).sum(axis=1).mean() > 0.3


def test_a_reprojected_field_maps_a_ray_to_the_same_position():
    source, target = Pinhole(500.0, 90.0, 60.0, 203, 151), Pinhole(750.0, 400.0, 300.0, 800, 600)
    field = edge_field.compute_edge_field(make_disk_image(), edge_field.MAX_DIAMETER_PX / 0.7)
    reprojected = edge_field.reproject_edge_field(field, source, target)
    positions = [
        each.scale * (pinhole.focal * np.array([0.1, -0.05]) + pinhole[1:3]) + [each.offset_u, each.offset_v]
        for each, pinhole in ((field, source), (reprojected, target))
    ]
    np.testing.assert_allclose(*positions)


def test_valid_mask_excludes_edgels():
    valid_mask = np.zeros((151, 203), np.uint8)
    valid_mask[:, 100:] = 255
    assert trace_edges(make_disk_image(), valid_mask).edgels.pixels[:, 0].min() == pytest.approx(100, abs=2)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 40, 3), (64, 64, 1)])
def test_uniform_image_has_no_edgels(shape):
    assert len(trace_edges(np.full(shape, 128, np.uint8)).edgels.pixels) == 0


def test_concurrent_calls_agree_for_any_thread_count_and_restore_opencv_threads():
    pixels = make_disk_image()
    original_thread_count = cv2.getNumThreads()
    with ThreadPoolExecutor(4) as pool:
        edge_maps = list(pool.map(lambda count: trace_edges(pixels, thread_count=count), [1, 2, 0, 3]))
    for edge_map in edge_maps[1:]:
        np.testing.assert_array_equal(edge_map.edgels.pixels, edge_maps[0].edgels.pixels)
    assert cv2.getNumThreads() == original_thread_count
