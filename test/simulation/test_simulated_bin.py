"""The simulated bin's ground truth against its images, OpenCV's projection and analytic box geometry."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.optics import SimulatedLens, SystematicErrors
from robust_perception.simulation.parts import demo_part, make_mirror_image

BOX_HALF_SIZE_M = np.array([0.03, 0.02, 0.008])
BOX_CENTER_M = np.array([0.2, -0.1, 0.05])
BOX_MESH = trimesh.creation.box(2 * BOX_HALF_SIZE_M).apply_translation(BOX_CENTER_M)
CAMERA = Camera.pinhole(320, 240, 450)
DISTORTED_CAMERA = Camera(320, 240, 460, 420, 150.2, 125.7, distortion=(-0.3, 0.1, 0.002, -0.001))
DISTANCE_RANGE_M = (0.4, 0.62)


@pytest.fixture(scope="module")
def box_part():
    return Part.from_mesh("box", BOX_MESH.vertices, BOX_MESH.faces)


@pytest.fixture(scope="module")
def pile(box_part):
    return SimulatedBin([box_part], CAMERA, DISTANCE_RANGE_M, 12, seed=1)


def project_silhouette(pose, camera):
    """Return the box's silhouette polygon, projected by OpenCV."""
    points = pose.apply(BOX_MESH.subdivide().subdivide().vertices)
    distortion = np.array(camera.distortion or [0.0] * 4)
    pixels, _ = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.matrix, distortion)
    return cv2.convexHull(pixels.astype(np.float32))


def test_parts_are_in_range_above_the_floor_and_collision_free(pile):
    points = np.vstack([BOX_MESH.vertices, trimesh.sample.sample_surface(BOX_MESH, 3000, seed=0)[0]])
    min_heights = []
    for instance in pile.truth:
        assert DISTANCE_RANGE_M[0] <= np.linalg.norm(instance.pose.apply(BOX_CENTER_M)) <= DISTANCE_RANGE_M[1]
        min_heights.append((pile.camera_from_bin.inverse() @ instance.pose).apply(points)[:, 2].min())
        for other in set(pile.truth) - {instance}:
            other_from_instance = other.pose.inverse() @ instance.pose
            penetration = BOX_HALF_SIZE_M - np.abs(other_from_instance.apply(points) - BOX_CENTER_M)
            assert penetration.min(1).max() < 2e-4
    assert min(min_heights) == pytest.approx(0, abs=1e-6)
    assert max(min_heights) > 0.005


@pytest.mark.parametrize("seed", range(5))
def test_single_part_rests_on_a_face(box_part, seed):
    simulated_bin = SimulatedBin([box_part], CAMERA, DISTANCE_RANGE_M, 1, seed, layout="spread")
    bin_from_cad = simulated_bin.camera_from_bin.inverse() @ simulated_bin.truth[0].pose
    assert np.abs(bin_from_cad.rotation[2]).max() > np.cos(np.radians(2))


def test_visible_fractions_match_ray_casting(pile):
    rays = CAMERA.unproject(np.indices((320, 240)).reshape(2, -1).T)
    depths = []
    for instance in pile.truth:
        origin = instance.pose.inverse().translation - BOX_CENTER_M
        directions = rays @ instance.pose.rotation
        slab_depths = [(-BOX_HALF_SIZE_M - origin) / directions, (BOX_HALF_SIZE_M - origin) / directions]
        entries, exits = np.sort(slab_depths, axis=0)
        depths.append(np.where(entries.max(1) < exits.min(1), entries.max(1), np.inf))
    is_hit = np.isfinite(depths)
    expected = (is_hit & (depths == np.min(depths, axis=0))).sum(1) / is_hit.sum(1)
    actual = np.array([instance.visible_fraction for instance in pile.truth])
    assert np.all(actual < expected + 0.002)  # The ray casting omits the walls, which may occlude more.
    assert np.median(np.abs(actual - expected)) < 0.002
    assert actual.min() < 0.7


@pytest.mark.parametrize("camera", [CAMERA, DISTORTED_CAMERA])
@pytest.mark.parametrize("errors", [SystematicErrors(), SystematicErrors(0.02, (1.5, -2.0), 0.03)])
def test_silhouette_matches_ground_truth_within_a_twentieth_of_a_pixel(box_part, camera, errors, monkeypatch):
    """Shading is replaced by white on black, so that image moments measure the silhouette."""
    monkeypatch.setattr(
        "robust_perception.rendering.shading.compute_radiance",
        lambda samples, *_: np.float32(samples.body_ids == 0)[None],
    )
    simulated_bin = SimulatedBin([box_part], camera, DISTANCE_RANGE_M, 1, seed=4, errors=errors)
    simulated_bin.sensor = replace(simulated_bin.sensor, gamma=1.0, full_well=1e9)
    camera_pose = Pose(Rotation.from_rotvec([0.03, -0.05, 0.4]).as_matrix(), np.array([0.02, 0.01, 0.03]))
    image = simulated_bin.photograph(camera_pose).astype(np.float32)
    pose = simulated_bin.compute_ground_truth(camera_pose)[0].pose
    assert pose.translation == pytest.approx((camera_pose.inverse() @ simulated_bin.truth[0].pose).translation)

    true_camera = replace(
        camera,
        fx=camera.fx * (1 + errors.focal),
        fy=camera.fy * (1 + errors.focal),
        cx=camera.cx + errors.principal_point[0],
        cy=camera.cy + errors.principal_point[1],
    )
    scaled_pose = Pose(pose.rotation * (1 + errors.size), pose.translation - errors.size * pose.rotation @ BOX_CENTER_M)
    silhouette = project_silhouette(scaled_pose, true_camera)
    expected = cv2.moments(silhouette)
    actual = cv2.moments(image / image.max())
    assert abs(actual["m00"] - expected["m00"]) / cv2.arcLength(silhouette, True) < 0.05
    for moment in ("m10", "m01"):
        assert actual[moment] / actual["m00"] == pytest.approx(expected[moment] / expected["m00"], abs=0.05)


def test_only_a_distorted_camera_is_resampled():
    assert SimulatedLens.from_camera(CAMERA, SystematicErrors(0.01, (1, 1))).source_pixels is None
    assert SimulatedLens.from_camera(DISTORTED_CAMERA, SystematicErrors()).source_pixels.shape == (240, 320, 2)


def test_remove_and_shake_update_image_and_ground_truth(box_part):
    simulated_bin = SimulatedBin(
        [box_part], CAMERA, DISTANCE_RANGE_M, 3, seed=2, distractors=[demo_part()], colour=True
    )
    initial_image = simulated_bin.photograph().astype(int)
    initial_truth = simulated_bin.truth
    noise = np.abs(simulated_bin.photograph() - initial_image).mean()
    assert initial_image.shape == (240, 320, 3)
    assert 0 < noise < 4
    assert [instance.part for instance in initial_truth] == ["box"] * 3

    removed_index = int(np.argmax([instance.visible_fraction for instance in initial_truth]))
    simulated_bin.remove(removed_index)
    silhouette = project_silhouette(initial_truth[removed_index].pose, CAMERA)
    mask = cv2.fillConvexPoly(np.zeros((240, 320), np.uint8), silhouette.astype(np.int32), 1)
    assert np.abs(simulated_bin.photograph() - initial_image)[mask > 0].mean() > 3 * noise
    remaining_positions = [instance.pose.translation for instance in initial_truth]
    del remaining_positions[removed_index]
    assert np.array_equal([instance.pose.translation for instance in simulated_bin.truth], remaining_positions)

    simulated_bin.shake()
    assert len(simulated_bin.truth) == 2
    assert not np.allclose(simulated_bin.truth[0].pose.translation, remaining_positions[0])
    with pytest.raises(IndexError):
        simulated_bin.remove(2)


def test_empty_bin_is_deterministic_for_a_seed(box_part):
    first, second = (SimulatedBin([box_part], CAMERA, DISTANCE_RANGE_M, 0, seed=5) for _ in range(2))
    assert first.truth == ()
    assert np.array_equal(first.photograph(), second.photograph())


def test_reversed_distance_range_is_rejected(box_part):
    with pytest.raises(InputError, match="MIN <= MAX"):
        SimulatedBin([box_part], CAMERA, (0.6, 0.4), 1)


def test_only_a_chiral_part_has_a_mirror_image(box_part):
    wedge_vertices = np.array([[0, 0, 0], [6, 0, 0], [1, 3, 0], [0, 0, 1], [6, 0, 1], [1, 3, 1]]) / 100
    wedge = trimesh.convex.convex_hull(wedge_vertices)
    assert make_mirror_image(box_part) is None
    assert make_mirror_image(Part.from_mesh("wedge", wedge.vertices, wedge.faces)) is None
    original, mirrored = (
        trimesh.Trimesh(part.vertices, part.faces) for part in (demo_part(), make_mirror_image(demo_part()))
    )
    assert mirrored.volume == pytest.approx(original.volume)
