"""Rendering compared with closed forms: areas, centroids, Lambert's law, shadows and the noise model."""

import cv2
import numpy as np
import pytest
import trimesh
from scipy.spatial.transform import Rotation

from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.rendering import shading
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.rendering.sensor import Sensor
from robust_perception.rendering.shadows import compute_irradiances, render_shadow_maps
from robust_perception.rendering.surface import compute_shading_samples, make_render_mesh, merge_meshes
from robust_perception.settings import TrainingSettings

PINHOLE = Pinhole(900.0, 61.3, 58.8, 120, 120)
FRONTAL_POSE = Pose(np.eye(3), np.array([0, 0, 0.5]))
BOX = trimesh.creation.box([0.04, 0.03, 0.02])
SPHERE = trimesh.creation.icosphere(3, 0.025)


def convert_mesh(mesh):
    return make_render_mesh(mesh.vertices, mesh.faces)


@pytest.mark.parametrize("supersampling_factor", [3, 4])
@pytest.mark.parametrize("seed", range(3))
def test_coverage_has_the_area_and_centroid_of_the_projected_outline(supersampling_factor, seed):
    pose = Pose(Rotation.random(random_state=seed).as_matrix(), np.array([0.002, -0.001, 0.5]))
    samples = compute_shading_samples(convert_mesh(BOX), pose, PINHOLE, supersampling_factor)
    image = np.zeros((120, 120, 1), np.float32)
    shading.composite_samples(samples, np.ones((1, len(samples.pixel_indices)), np.float32), image)
    corners = pose.apply(BOX.vertices)
    outline = cv2.convexHull((900 * corners[:, :2] / corners[:, 2:] + (61.3, 58.8)).astype(np.float32))
    expected, actual = cv2.moments(outline), cv2.moments(image[..., 0])
    assert abs(actual["m00"] - expected["m00"]) / cv2.arcLength(outline, True) < 0.01  # Silhouette dilation in pixels.
    for moment in ("m10", "m01"):
        assert actual[moment] / actual["m00"] == pytest.approx(expected[moment] / expected["m00"], abs=0.02)


def test_normals_are_smooth_on_sphere_and_discontinuous_on_box():
    sphere = compute_shading_samples(convert_mesh(SPHERE), FRONTAL_POSE, PINHOLE, 3)
    radial = sphere.points / np.linalg.norm(sphere.points, axis=0)
    assert (
        np.degrees(np.arccos(np.percentile((radial * sphere.normals).sum(0), 5))) < 1.0
    )  # Face normals err by 5 degrees.
    box = compute_shading_samples(
        convert_mesh(BOX), Pose(Rotation.random(random_state=1).as_matrix(), FRONTAL_POSE.translation), PINHOLE, 3
    )
    assert np.abs(box.normals).max(0).min() > 0.9999


def test_convex_body_follows_lamberts_law_without_self_shadowing():
    mesh = convert_mesh(SPHERE)
    directions = sample_sphere_directions(8)
    samples = compute_shading_samples(mesh, FRONTAL_POSE, PINHOLE, 3)
    irradiances = compute_irradiances(
        samples, render_shadow_maps(mesh, directions, 0.025, 160), np.eye(8, dtype=np.float32)
    )
    assert np.abs(irradiances - np.maximum(directions @ samples.normals, 0)).max() < 0.03


def test_sphere_shadow_matches_closed_form():
    center = np.array([0.03, 0, -0.06])
    light_direction = np.array([0.5, 0, -(0.75**0.5)])
    slab = trimesh.creation.box([0.1, 0.1, 0.002])
    scene = merge_meshes([convert_mesh(slab), convert_mesh(SPHERE)], [Pose.identity(), Pose(np.eye(3), center)], 1)
    samples = compute_shading_samples(scene, FRONTAL_POSE, PINHOLE, 3)
    irradiances = compute_irradiances(
        samples, render_shadow_maps(scene, light_direction[None], 0.1, 400), np.ones((1, 1), np.float32)
    )[0]
    axis_distances = np.linalg.norm(np.cross(samples.points.T - center, light_direction), axis=1)
    assert irradiances[(samples.body_ids == 0) & (axis_distances < 0.023)].max() == 0
    assert irradiances[(samples.body_ids == 0) & (axis_distances > 0.027)] == pytest.approx(0.75**0.5, abs=1e-4)


def test_specular_peak_is_at_half_vector():
    samples = compute_shading_samples(convert_mesh(SPHERE), FRONTAL_POSE, PINHOLE, 3)
    light_position = np.array([5.0, 0, -5.0])
    camera_position = np.array([0, 0, -50.0])
    ones = np.ones(len(samples.pixel_indices), np.float32)
    lighting = shading.Lighting(light_position[None], np.ones(1), 0.0, np.zeros(3))
    radiance = shading.compute_radiance(
        samples, 0 * ones, ones[None], lighting, np.array([[0, 1, 0.2]]), camera_position
    )
    assert samples.normals[:, radiance.argmax()] == pytest.approx([np.sin(np.pi / 8), 0, -np.cos(np.pi / 8)], abs=0.03)


@pytest.mark.parametrize("gamma", [1.0, 2.2])
def test_sensor_has_expected_mean_and_independent_noise_per_image(gamma):
    sensor = Sensor(0.7, gamma, 3000.0, 8.0)
    rng = np.random.default_rng(0)
    first, second = (sensor.expose_image(np.full((200, 200, 1), 0.2, np.float32), 2, rng) for _ in range(2))
    electrons = 3000 * (first / 255) ** gamma
    assert electrons.mean() == pytest.approx(1200, rel=0.002)
    assert electrons.std() == pytest.approx(np.sqrt(1200 + 64), rel=0.03)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.03


def test_rendered_images_are_distinct_and_reproducible_from_seed():
    renderer = ObjectRenderer(Part.from_mesh("box", BOX.vertices, BOX.faces), TrainingSettings(0.4, 0.6))
    first, repeated = (renderer.render_images(FRONTAL_POSE, PINHOLE, 4, np.random.default_rng(3)) for _ in range(2))
    assert np.array_equal(first, repeated)
    assert np.shape(first) == (4, 120, 120, 1)
    assert first[0].dtype == np.uint8
    assert len({image.tobytes() for image in first}) == 4
    out_of_view = Pose(np.eye(3), np.array([5.0, 0, 0.5]))
    assert renderer.render_images(out_of_view, PINHOLE, 1, np.random.default_rng(3))[0].shape == (120, 120, 1)


def test_rendered_images_follow_vertex_colors_and_light_direction():
    part = Part.from_mesh("sphere", SPHERE.vertices, SPHERE.faces, np.tile([30, 30, 230], (len(SPHERE.vertices), 1)))
    renderer = ObjectRenderer(part, TrainingSettings(0.4, 0.6, lamps=((1.0, 0.0, -0.5),), finish="matte"))
    rotated_pose = Pose(Rotation.random(random_state=2).as_matrix(), FRONTAL_POSE.translation)
    for image in renderer.render_images(rotated_pose, PINHOLE, 6, np.random.default_rng(0)):
        blue, _, red = image[55:65, 85:95].mean((0, 1))
        assert red > blue
        assert red > image[55:65, 25:35, 2].mean()
