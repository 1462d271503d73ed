import csv

import numpy as np

from robust_perception.evaluation.experiments import ablation, matching, selection, views


def read_report_rows(output_directory, experiment_name):
    """Assert that the plot exists, and return the rows of the CSV file."""
    assert (output_directory / f"{experiment_name}.png").read_bytes().startswith(b"\x89PNG")
    return list(csv.DictReader((output_directory / f"{experiment_name}.csv").read_text(encoding="utf-8").splitlines()))


def test_greedy_selection_error_is_between_all_features_and_random_selection(demo_model, tmp_path):
    errors_mm = selection.measure_pose_errors(demo_model, trial_count=6, seed=0)
    greedy_mm, _, random_mm, all_features_mm = np.median(errors_mm[:, selection.FEATURE_COUNTS.index(8)], axis=0)
    assert all_features_mm < greedy_mm < 0.7 * random_mm
    assert all_features_mm < 0.03 * 1000 * demo_model.part.diameter
    selection.write_report(tmp_path, errors_mm)
    assert len(read_report_rows(tmp_path, "selection")) == 2 * len(selection.FEATURE_COUNTS)


def test_ordering_by_reliability_reduces_false_alarms(demo_model, tmp_path):
    tables = matching.measure_feature_orders(demo_model, trial_count=6, seed=0)
    assert tables["R·D"][3:, -1].mean() < tables["D"][3:, -1].mean()
    for table in tables.values():
        assert (table[:, 1] >= matching.CORRESPONDENCE_COUNTS).all()
        assert (table[:, 3] >= table[:, 4]).all()
    matching.write_report(tmp_path, tables)
    assert len(read_report_rows(tmp_path, "matching")) == 3 * len(matching.CORRESPONDENCE_COUNTS)


def test_templates_classify_views_better_than_counts_and_chance(demo_model, tmp_path):
    ranks = views.measure_ranks(demo_model, trial_count=6, seed=0)
    top_3_accuracy = {name: np.mean(values <= 3) for name, values in ranks.items()}
    assert top_3_accuracy["features, alone"] > max(0.6, top_3_accuracy["counts, alone"])
    assert top_3_accuracy["features, in a pile"] > top_3_accuracy["chance"] + 0.3
    views.write_report(tmp_path, ranks)
    assert len(read_report_rows(tmp_path, "views")) == 4


def test_no_ablated_variant_has_much_higher_recall(demo_model, tmp_path):
    variants, pickable_count = ablation.measure_variants(demo_model, trial_count=3, seed=0)
    _, full_recall, wrong_green_count, _ = variants["everything"]
    assert full_recall > 0.6
    assert wrong_green_count == 0
    assert all(green_recall <= recall <= full_recall + 0.2 for green_recall, recall, *_ in variants.values())
    ablation.write_report(tmp_path, variants, pickable_count)
    assert [row["variant"] for row in read_report_rows(tmp_path, "ablation")] == list(variants)
