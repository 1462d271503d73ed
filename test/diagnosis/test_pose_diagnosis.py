"""The covariance and the reasons, against simulated photographs with known errors."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
import trimesh
from refinement_scenes import (
    EXACT_SETTINGS,
    compute_error,
    compute_vertex_error,
    get_demo_images,
    perturb_pose,
    refine_on_image,
    render_labeled_images,
)
from scipy.spatial.transform import Rotation
from scipy.stats import chi2
from solids import make_box, make_part, make_sleeve

from robust_perception.diagnosis.pose_diagnosis import SHAPE_ERROR_FACTOR, diagnose_pose
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.settings import Settings
from robust_perception.simulation.parts import demo_camera, demo_part, scale_part

ONE_PERCENT = Settings(focal_sigma=0.01, principal_point_sigma=5, size_sigma=0.01)


def get_reason_codes(diagnosis):
    return [reason.code for reason in diagnosis.reasons]


def refine_with_calibration_errors(labeled, settings, rng):
    """The error and the diagnosis, when the calibration and the CAD file are as wrong as `settings` allows."""
    true_camera, ground_truth = demo_camera(), labeled.pose
    focal, size = rng.normal(1, [settings.focal_sigma, settings.size_sigma])
    shift = rng.normal(0, settings.principal_point_sigma, 2)
    camera = Camera.pinhole(640, 480, true_camera.focal * focal, true_camera.cx + shift[0], true_camera.cy + shift[1])
    part = scale_part(demo_part(), demo_part().diameter * size)
    x, y, z = ground_truth.translation
    diagnosis = size * np.array(
        [*(np.array([x, y]) - shift * z / true_camera.focal), z * focal]
    )  # as a search finds it
    refinement = refine_on_image(
        labeled.image, part, perturb_pose(Pose(ground_truth.rotation, diagnosis), rng), settings, camera
    )
    shape_error = rng.normal(0, SHAPE_ERROR_FACTOR * settings.size_sigma, 6)
    rotation = Rotation.from_rotvec(shape_error[3:]).as_matrix() @ ground_truth.rotation
    ground_truth = Pose(rotation, ground_truth.translation + part.diameter / 2 * shape_error[:3])
    return (
        compute_error(refinement.pose, ground_truth),
        compute_vertex_error(part, refinement.pose, ground_truth),
        diagnose_pose(refinement, part, settings),
    )


@pytest.mark.parametrize("settings", [EXACT_SETTINGS, Settings(), ONE_PERCENT], ids=["exact", "default", "one percent"])
def test_coverage_holds_when_errors_are_drawn_as_declared(settings):
    rng = np.random.default_rng(0)
    runs = [refine_with_calibration_errors(labeled, settings, rng) for labeled in get_demo_images() * 3]
    inside = np.mean(
        [error @ np.linalg.solve(diagnosis.covariance, error) < chi2.ppf(0.95, 6) for error, _, diagnosis in runs]
    )
    greens = [displacement for _, displacement, diagnosis in runs if not diagnosis.reasons]
    assert 0.9 < inside < 0.99
    assert (
        np.mean([1000 * displacement < diagnosis.bounds.error_bound_mm for _, displacement, diagnosis in runs]) > 0.97
    )
    assert max(greens, default=0) < 0.1 * demo_part().diameter
    if settings is ONE_PERCENT:
        assert not greens
        assert (
            Counter(get_reason_codes(diagnosis)[0] for *_, diagnosis in runs).most_common(1)[0][0]
            == "calibration_too_coarse"
        )
    else:
        assert len(greens) > 0.9 * len(runs)


def make_angle_bracket(fillet):
    """Two plates whose convex edges are rounded by `fillet` millimetres."""
    ball = trimesh.creation.icosphere(2, fillet).vertices if fillet else np.zeros((1, 3))
    plates = [
        make_box(np.array(size) - 2 * fillet, center)
        for size, center in (((60, 40, 8), (0, 0, 0)), ((8, 30, 30), (-20, 0, 16)))
    ]
    first, second = (trimesh.convex.convex_hull((plate.vertices[:, None] + ball).reshape(-1, 3)) for plate in plates)
    return make_part(first.union(second))


def test_fillets_that_the_cad_lacks_leave_greens_within_tolerance():
    part, rng, displacements = make_angle_bracket(0), np.random.default_rng(0), []
    labeled = render_labeled_images(make_angle_bracket(0.3), 10)
    for entry in labeled:
        refinement = refine_on_image(entry.image, part, perturb_pose(entry.pose, rng), Settings())
        if refinement and not diagnose_pose(refinement, part, Settings()).reasons:
            displacements.append(compute_vertex_error(part, refinement.pose, entry.pose))
    assert len(displacements) > 0.6 * len(labeled)
    assert max(displacements) < 0.1 * part.diameter


def test_a_lens_distortion_that_the_calibration_lacks_is_named():
    part, assumed = demo_part(), Camera.pinhole(800, 600, 900.0)
    lens, diagnosis = Camera.from_matrix(800, 600, assumed.matrix, (-0.3, 0, 0, 0, 0)), []
    for labeled in render_labeled_images(part, 8, lens):
        ground_truth = labeled.pose
        squared = np.square(ground_truth.translation[:2] / ground_truth.translation[2]).sum()
        pose = Pose(
            ground_truth.rotation,
            ground_truth.translation * [1 - 0.3 * squared, 1 - 0.3 * squared, 1] / (1 - 0.6 * squared),
        )
        for _ in range(3):
            refinement = refine_on_image(labeled.image, part, pose, Settings(), assumed)
            pose = refinement.pose
        if compute_vertex_error(part, pose, ground_truth) > 0.1 * part.diameter:
            diagnosis.append(diagnose_pose(refinement, part, Settings()))
    named = [reason.message for entry in diagnosis for reason in entry.reasons if reason.code == "lens_model"]
    assert len(named) > len(diagnosis) / 2
    assert all("k1 = -0." in message for message in named)


def test_a_tolerance_that_is_too_tight_names_the_distance():
    part, labeled = demo_part(), get_demo_images()[0]
    settings = replace(EXACT_SETTINGS, tolerance_depth_mm=0.1, tolerance_point=tuple(part.centre))
    diagnosis = diagnose_pose(refine_on_image(labeled.image, part, labeled.pose), part, settings)
    assert diagnosis.bounds.tolerance_probability < 0.5
    assert get_reason_codes(diagnosis)[0] == "weak_direction"
    assert "distance from the camera" in diagnosis.reasons[0].message


def test_a_covered_side_is_named_as_what_would_settle_it():
    part, settings, messages = demo_part(), replace(EXACT_SETTINGS, tolerance_mm=1.5), []
    for labeled in get_demo_images()[:20]:
        ground_truth, ignored_mask = labeled.pose, np.zeros_like(labeled.image)
        ignored_mask[:, int(demo_camera().project(ground_truth.translation)[0]) - 15 :] = 1
        if refinement := refine_on_image(labeled.image, part, ground_truth, ignored_mask=ignored_mask):
            messages += [reason.message for reason in diagnose_pose(refinement, part, settings).reasons[:1]]
    assert len(messages) > 10
    edges = [message.partition("Uncover")[2].partition(",")[0] for message in messages]
    assert np.mean(["right" in edge for edge in edges]) > 0.4
    assert np.mean(["left" in edge for edge in edges]) < 0.15


def test_a_pose_that_rests_on_one_edge_is_untestable():
    part, pose = make_part(make_box((60, 40, 2))), Pose(np.eye(3), np.array([0.0, 0.0, 0.451]))
    image = np.full((480, 640), 50, np.uint8)
    image[200:280, 260:380] = 150
    diagnosis = diagnose_pose(
        refine_on_image(image, part, pose, ignored_mask=(np.indices(image.shape)[1] > 370).astype(np.uint8)),
        part,
        EXACT_SETTINGS,
    )
    assert "untestable_edge" in get_reason_codes(diagnosis)
    assert diagnosis.figures["theoretical_sensitivity"] > 1


def test_a_round_part_has_a_large_finite_variance_of_spin_alone():
    part = make_part(make_sleeve(chamfer=3))
    for labeled in render_labeled_images(part, 2):
        refinement = refine_on_image(labeled.image, part, labeled.pose)
        diagnosis = diagnose_pose(refinement, part, EXACT_SETTINGS)
        values, vectors = np.linalg.eigh(diagnosis.covariance)
        assert np.array_equal(diagnosis.covariance, diagnosis.covariance.T)
        assert 0 < values[0] < values[-2] < 0.05 < 1 < values[-1] < 10
        assert abs(vectors[3:, -1] @ refinement.pose.rotation @ part.symmetry.axis) == pytest.approx(1)
        assert diagnosis.bounds.error_bound_deg < 30


def test_edges_that_wander_fail_the_variance_test_and_widen_the_bound():
    part, (rows, columns) = demo_part(), np.indices((480, 640)).astype(np.float32)
    straight, wavy = [], []
    for labeled in get_demo_images()[:12]:
        warped = cv2.remap(
            labeled.image, columns + 1.6 * np.sin(rows / 6), rows + 1.6 * np.sin(columns / 6), cv2.INTER_CUBIC
        )
        straight.append(diagnose_pose(refine_on_image(labeled.image, part, labeled.pose), part, EXACT_SETTINGS))
        wavy.append(diagnose_pose(refine_on_image(warped, part, labeled.pose), part, EXACT_SETTINGS))
    assert np.median([diagnosis.figures["variance_test"] for diagnosis in straight]) > 0.05
    assert np.median([diagnosis.figures["variance_test"] for diagnosis in wavy]) < 1e-6
    assert (
        np.median([a.bounds.error_bound_mm / b.bounds.error_bound_mm for a, b in zip(wavy, straight, strict=True)]) > 3
    )
    assert sum("poor_fit" in get_reason_codes(diagnosis) for diagnosis in wavy) >= 6
