"""Förstner's estimators on the pose problem: error against outlier fraction, with and without leverage points.

The equations are those of the demo part's visible edges at random poses. Scattered outliers are at random
observations. Leverage outliers are at the observations with the least redundancy, and all agree on one wrong pose.
"""

from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.estimation.adjustment import adjust
from robust_perception.estimation.edge_samples import compute_edge_jacobian, sample_edges
from robust_perception.estimation.robust import ESTIMATORS, Estimator
from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

DEFAULT_TRIAL_COUNT = 40  # Poses.
OUTLIER_FRACTIONS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
SAMPLE_SPACING_PX = 10.0
OUTLIER_RANGE_SIGMAS = (10.0, 40.0)  # Of a scattered outlier's magnitude. Its midpoint is the RMS of leverage outliers.
OUTLIER_KINDS = ("scattered", "leverage")
COMPARED_ESTIMATORS: dict[str, Estimator] = {
    "least squares": lambda *problem: adjust(*problem).parameters,
    **ESTIMATORS,
}


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)
    mesh = EdgeMesh.from_part(demo_part())
    design_matrices = [_sample_design_matrix(mesh, rng) for _ in range(trial_count)]
    figure, panels = create_plot(len(OUTLIER_KINDS))
    rows = []
    for panel, kind in zip(panels, OUTLIER_KINDS, strict=True):
        errors = [
            [_measure_errors(design_matrix, fraction, kind, rng) for fraction in OUTLIER_FRACTIONS]
            for design_matrix in design_matrices
        ]
        medians = np.median(errors, axis=0)
        rows += [[kind, fraction, *row] for fraction, row in zip(OUTLIER_FRACTIONS, medians, strict=True)]
        panel.semilogy(OUTLIER_FRACTIONS, medians, "o-", label=list(COMPARED_ESTIMATORS))
        panel.set(title=f"{kind} outliers", xlabel="outlier fraction", ylabel="median error in outlier-free sigmas")
    write_table(output_directory / "estimators.csv", ["outliers", "share", *COMPARED_ESTIMATORS], rows)
    write_plot(output_directory / "estimators.png", figure)


def _sample_design_matrix(mesh: EdgeMesh, rng: np.random.Generator) -> FloatArray:
    """Return the Jacobian (n, 6) of the visible edges at a random pose on the optical axis."""
    camera = demo_camera()
    pinhole = Pinhole(camera.focal, camera.cx, camera.cy, camera.width, camera.height)
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    camera_from_part = Pose(rotation, np.array([0, 0, rng.uniform(*DEMO_DISTANCE)]))
    samples = sample_edges(mesh, camera_from_part, pinhole, SAMPLE_SPACING_PX)
    return compute_edge_jacobian(samples, camera_from_part.translation, float(camera.focal))[samples.label_order]


def _measure_errors(
    design_matrix: FloatArray, outlier_fraction: float, outlier_kind: str, rng: np.random.Generator
) -> list[float]:
    """Return each estimator's error on the same data: the RMS Mahalanobis norm under the outlier-free covariance."""
    row_count = len(design_matrix)
    observations = rng.standard_normal(row_count)
    outlier_count = round(outlier_fraction * row_count)
    if outlier_count and outlier_kind == "leverage":
        outlier_rows = adjust(design_matrix, observations).redundancy_numbers.argsort()[:outlier_count]
        wrong_parameters = adjust(design_matrix, np.eye(row_count)[outlier_rows[0]]).parameters
        offsets = design_matrix[outlier_rows] @ wrong_parameters
        observations[outlier_rows] += offsets * np.mean(OUTLIER_RANGE_SIGMAS) / np.sqrt(np.mean(offsets**2))
    elif outlier_count:
        offsets = rng.uniform(*OUTLIER_RANGE_SIGMAS, outlier_count) * rng.choice([-1, 1], outlier_count)
        observations[rng.choice(row_count, outlier_count, replace=False)] += offsets
    estimates = [estimator(design_matrix, observations, np.zeros(6)) for estimator in COMPARED_ESTIMATORS.values()]
    return [float(np.linalg.norm(design_matrix @ estimate) / np.sqrt(6)) for estimate in estimates]
