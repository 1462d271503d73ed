from dataclasses import replace

import numpy as np
import pytest
from refinement_scenes import (
    EXACT_SETTINGS,
    compute_error,
    get_demo_images,
    get_mesh,
    make_edge_modality,
    perturb_pose,
    refine_on_image,
    render_labeled_images,
)
from scipy.spatial.transform import Rotation

from robust_perception.estimation.robust import ESTIMATORS
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.parts import demo_camera, demo_part


def compute_median_errors(labeled, settings=EXACT_SETTINGS):
    part, rng = demo_part(), np.random.default_rng(0)
    refinements = [refine_on_image(entry.image, part, perturb_pose(entry.pose, rng), settings) for entry in labeled]
    errors = np.array(
        [compute_error(refinement.pose, entry.pose) for refinement, entry in zip(refinements, labeled, strict=True)]
    )
    mm, radians = np.median(np.linalg.norm(errors.reshape(-1, 2, 3), axis=2), axis=0)
    return 1000 * mm, np.degrees(radians)


def test_jacobians_agree_with_finite_differences():
    labeled = get_demo_images()[0]
    camera = demo_camera()
    block = make_edge_modality(labeled.image).compute_residuals(get_mesh(demo_part()), labeled.pose, is_coarse=False)
    names = [f"pose_{index}" for index in range(6)] + [parameter.name for parameter in block.nuisance_parameters]
    jacobian = dict(zip(names, np.hstack([block.pose_jacobian, block.nuisance_jacobian]).T, strict=True))

    def project_along_normals(name, step):
        change = dict.fromkeys(names, 0.0) | {name: step}
        pose_change = np.array([change[key] for key in names[:6]])
        lever_arms = (1 + change["object_scale"]) * block.samples.lever_arms
        points = Rotation.from_rotvec(pose_change[3:]).apply(lever_arms) + labeled.pose.translation + pose_change[:3]
        slopes = points[:, :2] / points[:, 2:]
        slopes *= 1 + change["radial_distortion"] * np.square(slopes).sum(axis=1, keepdims=True)
        pixels = camera.focal * (1 + change["focal_scale"]) * slopes
        pixels += [change["principal_point_u"], change["principal_point_v"]]
        return (pixels * block.samples.normals).sum(axis=1)[block.sample_indices]

    for name in [*names[:6], *names[-5:]]:
        expected = (project_along_normals(name, 1e-6) - project_along_normals(name, -1e-6)) / 2e-6
        assert jacobian[name] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_pose_that_is_a_pixel_off_becomes_exact(estimator):
    mm, degrees = compute_median_errors(get_demo_images()[:60], replace(EXACT_SETTINGS, estimator=estimator))
    assert mm < 0.6
    assert degrees < 0.3


def test_colour_images_are_fitted_as_well():
    mm, degrees = compute_median_errors(render_labeled_images(demo_part(), 4, colour=True))
    assert mm < 0.6
    assert degrees < 0.3


def test_without_edges_there_is_no_fit():
    part, labeled = demo_part(), get_demo_images()[0]
    ground_truth = labeled.pose
    assert refine_on_image(np.full_like(labeled.image, 90), part, ground_truth) is None
    assert refine_on_image(labeled.image, part, ground_truth, ignored_mask=np.ones_like(labeled.image)) is None
    for position in ([2.0, 0, 0.5], [0, 0, -0.5], [0, 0, 0], [0, 0, 500.0], [np.nan] * 3):
        assert refine_on_image(labeled.image, part, Pose(ground_truth.rotation, np.array(position, float))) is None
