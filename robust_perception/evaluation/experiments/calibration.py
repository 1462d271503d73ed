"""Predicted probability against observed frequency, for the score and the covariance, on simulated piles.

Each pile of the demo part has its own errors of calibration and part size, drawn with the default settings' sigmas. It
is evaluated at several tolerances, since at the default one nearly every score is close to 0 or 1.
"""

from pathlib import Path

import numpy as np
from scipy.special import chdtr

from robust_perception.array_types import FloatArray
from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.evaluation.experiments.piles import PARTS_PER_PILE, train_demo_model
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_normalized_pose_error, compute_pose_error
from robust_perception.recognizer import Recognizer
from robust_perception.results import Detection
from robust_perception.settings import Settings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.optics import SystematicErrors
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

DEFAULT_TRIAL_COUNT = 100  # Piles.
TOLERANCES_MM = (0.0, 0.7, 1.2, 2.0, 3.5)  # 0 selects the default tolerance.
SCORE_BIN_EDGES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.99)
CONFIDENCE_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    write_report(output_directory, *measure_calibration(Recognizer([train_demo_model()]), trial_count, seed))


def measure_calibration(recognizer: Recognizer, trial_count: int, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return rows of (score, is within tolerance) for all detections, and the error quantile of each green one."""
    part = demo_part()
    camera = demo_camera()
    rng = np.random.default_rng(seed)
    score_rows = []
    error_quantiles = []
    for _ in range(trial_count):
        systematic_errors = SystematicErrors.sample(Settings(), rng)
        scene_seed = int(rng.integers(2**31))
        scene = SimulatedBin([part], camera, DEMO_DISTANCE, PARTS_PER_PILE, scene_seed, errors=systematic_errors)
        image = scene.photograph()
        true_poses = [part.to_centered_pose(instance.pose) for instance in scene.truth]
        for tolerance_mm in TOLERANCES_MM:
            settings = Settings(tolerance_mm=tolerance_mm)
            for detection in recognizer.recognize(image, camera, settings=settings).detections:
                pose = part.to_centered_pose(detection.pose)
                errors = [compute_normalized_pose_error(true_pose, pose, part, settings) for true_pose in true_poses]
                score_rows.append((detection.score, min(errors) <= 1))
                if detection.light == "green" and not tolerance_mm:
                    nearest_instance = scene.truth[int(np.argmin(errors))]
                    error_quantiles.append(_compute_error_quantile(nearest_instance.pose, detection))
    return np.reshape(score_rows, (-1, 2)), np.array(error_quantiles)


def write_report(output_directory: Path, score_rows: FloatArray, error_quantiles: FloatArray) -> None:
    bins = np.digitize(score_rows[:, 0], SCORE_BIN_EDGES)
    levels = CONFIDENCE_LEVELS if len(error_quantiles) else ()
    tables = {
        "score": [(*score_rows[bins == index].mean(axis=0), int((bins == index).sum())) for index in np.unique(bins)],
        "covariance": [(level, np.mean(error_quantiles <= level), len(error_quantiles)) for level in levels],
    }
    figure, panels = create_plot(len(tables))
    for panel, (name, rows) in zip(panels, tables.items(), strict=True):
        predicted, observed, counts = np.reshape(rows, (-1, 3)).T
        panel.plot([0, 1], [0, 1], color="grey", label="perfect")
        panel.errorbar(predicted, observed, np.sqrt(observed * (1 - observed) / counts), marker="o", label="measured")
        panel.set(title=name, xlabel="predicted probability", ylabel="observed frequency")
    csv_rows = [(name, *row) for name, rows in tables.items() for row in rows]
    write_table(output_directory / "calibration.csv", ["of", "claimed", "observed", "poses"], csv_rows)
    write_plot(output_directory / "calibration.png", figure)


def _compute_error_quantile(true_pose: Pose, detection: Detection) -> float:
    """Return the level of the smallest confidence ellipsoid that contains `true_pose`. It ignores symmetries."""
    error = compute_pose_error(true_pose, detection.pose)
    return float(chdtr(6, error @ np.linalg.solve(detection.covariance, error)))
