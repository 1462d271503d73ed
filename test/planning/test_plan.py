from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from solids import make_box, make_part, subtract_solids

from robust_perception.cli.main import main
from robust_perception.cli.options import EXACT_SETTINGS
from robust_perception.geometry.pose import Pose
from robust_perception.planning.accuracy_prediction import predict_accuracy
from robust_perception.planning.pile_prediction import PileOutcome, score_pile
from robust_perception.planning.pile_summary import summarize_piles
from robust_perception.planning.plan_page import write_plan
from robust_perception.results import Detection, Reason
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.parts import demo_part


def test_error_bound_grows_with_distance_and_limits_the_usable_fits():
    training_settings = TrainingSettings(0.4, 0.8, max_tilt_deg=70)
    prediction = predict_accuracy(demo_part(), training_settings, 900.0, Settings(**EXACT_SETTINGS), 30)
    near_bound_mm, _, far_bound_mm = (
        np.median([view.bound_mm for view in views]) for views in prediction.views.values()
    )
    # The depth error grows with the square of the distance, and further with the smaller sample count.
    assert 3 < far_bound_mm / near_bound_mm < 8
    assert all(view.camera_direction[2] >= np.cos(np.radians(70)) for view in prediction.views[0.4])
    strict_prediction = predict_accuracy(demo_part(), training_settings, 900.0, Settings(tolerance_mm=0.2), 10)
    assert not any(view.usable_fraction for views in strict_prediction.views.values() for view in views)


def test_block_is_ambiguous_only_when_its_pocket_is_occluded(tmp_path):
    part = replace(
        make_part(subtract_solids(make_box((60, 40, 25)), make_box((20, 20, 10), (12, 0, 12)))), name="<b>&=1+1"
    )
    prediction = predict_accuracy(part, TrainingSettings(0.45, 0.45), 900.0, Settings(), 30)
    views = prediction.views[0.45]
    assert all(view.is_ambiguous for view in views if view.camera_direction[2] < -0.2)
    assert not any(view.is_ambiguous for view in views if view.camera_direction[2] > 0.3)
    write_plan(tmp_path / "plan.html", prediction, [PileOutcome(0.45, "cast", 4, 1, 0, Counter(ambiguous=3))], False)
    text = (tmp_path / "plan.html").read_text()
    assert "&lt;b&gt;&amp;=1+1" in text
    assert "of the edges differ" in text


def test_pile_is_scored_against_its_pickable_instances(demo_model):
    part = demo_model.part
    poses = [Pose(np.eye(3), np.array([0.1 * index, 0, 0.5])) for index in range(5)]
    objects = [
        SimpleNamespace(role="target", camera_from_part=pose, visible_fraction=visible_fraction)
        for pose, visible_fraction in zip(poses, [1, 0.9, 0.9, 0.8, 0.5], strict=True)
    ]

    def make_detection(pose, light, reasons=()):
        return Detection(part.name, light, 0.9, part.to_cad_pose(pose), np.eye(6), 1, 1, 1, reasons)

    detections = (
        make_detection(poses[0], "green"),
        make_detection(poses[1] @ Pose(np.diag([1.0, -1, -1]), np.zeros(3)), "green"),
        make_detection(poses[2], "yellow", (Reason("weak_direction", ""),)),
        make_detection(poses[4], "green"),
    )
    model = replace(demo_model, settings=replace(demo_model.settings, max_tilt_deg=180, distance_max=0.7))
    view = SimpleNamespace(objects=objects, finish="cast")
    outcome = score_pile(model, Settings(), view, detections, 0.5)
    assert (outcome.pickable_count, outcome.green_count, outcome.wrong_green_count) == (4, 1, 1)
    assert outcome.reason_counts == {"wrong_pose": 1, "weak_direction": 1, "not_found": 1}

    distant_model = replace(model, settings=replace(model.settings, distance_min=0.8, distance_max=0.9))
    assert score_pile(distant_model, Settings(), view, detections, 0.85).pickable_count == 0

    # The camera is on the -z side of these instances, outside a viewing region about +z.
    model = replace(model, settings=replace(model.settings, up=(0.0, 0.0, 1.0), max_tilt_deg=60))
    outcome = score_pile(model, Settings(), view, detections, 0.5)
    assert outcome.pickable_count == 0
    assert "No part in the piles" in summarize_piles([outcome])


def test_summary_gives_the_green_fractions_and_the_main_cause():
    near_pile = PileOutcome(0.4, "cast", 10, 8, 0, Counter(ambiguous=2))
    far_pile = PileOutcome(0.6, "black", 10, 2, 1, Counter(not_found=8))
    assert summarize_piles([near_pile, far_pile]) == (
        "The tolerance can be met at 0.4 m, but not over the whole range. Green results: 50% of 20 pickable parts "
        "(80% at 0.4 m, 20% at 0.6 m; 80% if cast, 20% if black). Main cause of the rest: not_found. "
        "Greens outside the tolerance: 1."
    )
    assert "over the whole range. Green results: 80%" in summarize_piles([near_pile])
    assert "is not met" in summarize_piles([far_pile])


def test_plan_command_writes_a_page(demo_model_path, tmp_path, capsys):
    page_path = tmp_path / "new" / "plan.html"
    options = ["--out", str(page_path), "--views", "10", "--piles", "1", "--tolerance-mm", "5"]
    assert main(["plan", str(demo_model_path), *options]) == 0
    assert "Green results" in capsys.readouterr().out
    assert "5 mm at every point" in page_path.read_text()
    assert "3 path-traced piles, without depth" in page_path.read_text()


@pytest.mark.parametrize("options", [["--views", "0"], ["--piles", "0"], ["--out", "MODEL"], ["--tolerance-mm", "-1"]])
def test_invalid_options_are_rejected_and_the_model_is_unchanged(demo_model_path, options):
    original_bytes = demo_model_path.read_bytes()
    assert (
        main(["plan", str(demo_model_path), *(option.replace("MODEL", str(demo_model_path)) for option in options)])
        == 2
    )
    assert demo_model_path.read_bytes() == original_bytes
