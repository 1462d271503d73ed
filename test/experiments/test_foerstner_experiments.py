import csv

import numpy as np

from robust_perception.cli.main import main
from robust_perception.evaluation.experiments import calibration
from robust_perception.recognizer import Recognizer


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_estimator_breakdown_order_matches_theory(tmp_path, capsys):
    assert main(["experiment", "estimators", "--out", str(tmp_path), "--trials", "5"]) == 0
    rows = {(row["outliers"], float(row["share"])): row for row in read_csv_rows(tmp_path / "estimators.csv")}
    assert float(rows["scattered", 0]["least squares"]) < 1.6
    assert float(rows["scattered", 0.2]["least squares"]) > 3 * float(rows["scattered", 0.2]["reweighted"])
    assert float(rows["leverage", 0.3]["l1"]) > 5 * float(rows["scattered", 0.3]["l1"])
    assert float(rows["leverage", 0.3]["lmeds"]) < 4
    assert "snooping" in capsys.readouterr().out
    assert (tmp_path / "estimators.png").read_bytes().startswith(b"\x89PNG")


def test_score_and_covariance_agree_with_ground_truth(demo_model, tmp_path):
    score_rows, error_quantiles = calibration.measure_calibration(Recognizer([demo_model]), trial_count=4, seed=0)
    scores, is_within_tolerance = score_rows.T
    assert is_within_tolerance[scores > 0.99].mean() > 0.9
    assert np.mean(error_quantiles < 0.99) > 0.7
    calibration.write_report(tmp_path, score_rows, error_quantiles)
    csv_rows = read_csv_rows(tmp_path / "calibration.csv")
    assert sum(int(row["poses"]) for row in csv_rows if row["of"] == "score") == len(scores)


def test_zero_trials_is_rejected(tmp_path):
    assert main(["experiment", "estimators", "--out", str(tmp_path), "--trials", "0"]) == 2
