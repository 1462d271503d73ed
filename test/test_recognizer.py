"""The whole online pipeline, against the truth of simulated bins."""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from recognition_scenes import CAMERA, make_bin, match_ground_truth

from robust_perception.detection.detector import Detector
from robust_perception.errors import InputError
from robust_perception.geometry.pose import Pose
from robust_perception.recognizer import Recognizer
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.parts import DEMO_DISTANCE, DEMO_MESH, make_mirror_image
from robust_perception.simulation.shapes import random_part
from robust_perception.training import train


@pytest.fixture(scope="module")
def unoccluded_scene(demo_model):
    """A bin with at least two greens, its image, and the result with default settings."""
    for seed in range(8):
        simulated = make_bin([demo_model.part], 5, seed)
        image = simulated.photograph()
        result = Recognizer([demo_model]).recognize(image, CAMERA)
        if len(result.greens) >= 2:
            return simulated, image, result
    pytest.fail("no bin of five loose parts has two greens")


def test_piles_give_most_parts_once_each_and_no_wrong_green(demo_model):
    recognizer, pickable_count, found_count, greens = Recognizer([demo_model]), 0, 0, 0
    for seed in range(4):
        simulated = make_bin([demo_model.part], 8, seed, "pile")
        result = recognizer.recognize(simulated.photograph(), CAMERA)
        matches = [match_ground_truth(detection, simulated.truth, demo_model.part) for detection in result.detections]
        true_positives = [match for match in matches if match is not None]
        assert None not in matches[: len(result.greens)]
        assert len(set(true_positives)) == len(true_positives)
        assert all(bool(detection.reasons) == (detection.light == "yellow") for detection in result.detections)
        assert all(np.linalg.eigvalsh(detection.covariance).min() > 0 for detection in result.detections)
        visible = {index for index, instance in enumerate(simulated.truth) if instance.visible_fraction >= 0.8}
        pickable_count, found_count, greens = (
            pickable_count + len(visible),
            found_count + len(visible & set(true_positives)),
            greens + len(result.greens),
        )
    assert found_count >= 0.95 * pickable_count
    assert greens >= 10


def test_other_parts_and_mirror_images_are_never_green(demo_model):
    others = [make_mirror_image(demo_model.part), random_part(0), random_part(1)]
    for seed in range(3):
        result = Recognizer([demo_model]).recognize(make_bin(others, 6, seed).photograph(), CAMERA)
        assert not result.greens
        assert result.detections or result.reasons[0].code == "unrecognised_content"


def test_two_models_each_find_their_own_parts(demo_model):
    round_part = random_part(9)
    models = [demo_model, train(round_part, CAMERA, TrainingSettings(*DEMO_DISTANCE))]
    parts = {model.part.name: model.part for model in models}
    simulated = make_bin(list(parts.values()), 6, seed=1)
    result = Recognizer(models).recognize(simulated.photograph(), CAMERA)
    true_positives = [
        each for each in result.detections if match_ground_truth(each, simulated.truth, parts[each.part]) is not None
    ]
    assert {each.part for each in true_positives} == set(parts)
    assert set(result.greens) <= set(true_positives)


def test_the_number_of_threads_changes_nothing(demo_model, unoccluded_scene):
    _, image, result = unoccluded_scene
    for threads in (1, 3):
        repeated = Recognizer([demo_model], Settings(threads=threads)).recognize(image, CAMERA)
        assert repeated.to_json() | {"seconds": 0} == result.to_json() | {"seconds": 0}


def test_the_search_stops_at_the_requested_green_count(demo_model, unoccluded_scene):
    simulated, image, _ = unoccluded_scene
    (green,) = Recognizer([demo_model], Settings(parts_wanted=1)).recognize(image, CAMERA).greens
    assert match_ground_truth(green, simulated.truth, demo_model.part) is not None


def test_only_centres_in_the_region_are_reported(demo_model, unoccluded_scene):
    _, image, result = unoccluded_scene
    centre = result.greens[0].pose.apply(demo_model.part.centre)
    u, v = CAMERA.project(centre).astype(int).tolist()
    (only,) = Recognizer([demo_model], Settings(roi=(u - 10, v - 10, 20, 20))).recognize(image, CAMERA).detections
    assert only.pose.apply(demo_model.part.centre) == pytest.approx(centre, abs=0.004)
    outside = Recognizer([demo_model], Settings(roi=(5000, 5000, 10, 10))).recognize(image, CAMERA)
    assert outside.light == "red"


def test_a_deadline_gives_verified_results_and_says_so(demo_model):
    simulated = make_bin([demo_model.part], 14, 0, "pile", distractors=[random_part(0), random_part(1)])
    result = Recognizer([demo_model], Settings(deadline=1e-6)).recognize(simulated.photograph(), CAMERA)
    assert result.reasons[-1].code == "deadline"
    assert result.detections
    assert all(match_ground_truth(green, simulated.truth, demo_model.part) is not None for green in result.greens)


def test_tracked_parts_are_verified_in_every_frame(demo_model, unoccluded_scene):
    simulated, image, result = unoccluded_scene
    recognizer, moved = Recognizer([demo_model], Settings(follow=50)), Pose(np.eye(3), np.array([0.002, 0.001, 0]))
    recognizer.recognize(image, CAMERA)
    trace, shifted = {}, simulated.photograph(moved)
    tracked = recognizer.recognize(shifted, CAMERA, trace)
    assert not trace, "a full search ran"
    assert tracked.greens
    assert all(
        match_ground_truth(green, simulated.compute_ground_truth(moved), demo_model.part) is not None
        for green in tracked.greens
    )

    hidden = CAMERA.project(tracked.greens[0].pose.apply(demo_model.part.centre))
    covered = cv2.circle(shifted.copy(), tuple(hidden.astype(int).tolist()), 90, 100, -1)
    for green in recognizer.recognize(covered, CAMERA).greens:
        assert np.linalg.norm(CAMERA.project(green.pose.apply(demo_model.part.centre)) - hidden) > 30


def test_zero_mirror_odds_disables_mirror_image_reason(demo_model, unoccluded_scene):
    _, image, result = unoccluded_scene
    result_with_mirror_prior = Recognizer([demo_model], Settings(mirror_odds=1)).recognize(image, CAMERA)
    result_without_mirror_prior = Recognizer([demo_model], Settings(mirror_odds=0)).recognize(image, CAMERA)
    totals = [
        sum(detection.score for detection in each.detections)
        for each in (result_with_mirror_prior, result, result_without_mirror_prior)
    ]
    assert totals[0] < totals[1] < totals[2]
    assert all(
        reason.code != "mirror_image"
        for detection in result_without_mirror_prior.detections
        for reason in detection.reasons
    )


def test_an_empty_bin_is_distinguished_from_one_with_a_foreign_part(demo_model):
    recognizer, codes = Recognizer([demo_model]), []
    for seed in range(6):
        simulated = make_bin([random_part(9)], 1, seed, "pile")
        foreign = recognizer.recognize(simulated.photograph(), CAMERA)
        simulated.remove(0)
        codes.append((foreign.reasons[0].code, recognizer.recognize(simulated.photograph(), CAMERA).reasons[0].code))
    assert sum(foreign != "nothing_found" for foreign, _ in codes) >= 5
    assert sum(empty == "nothing_found" for _, empty in codes) >= 5


def test_a_plain_floor_is_nothing_found(demo_model):
    image = np.random.default_rng(0).normal(110, 2, (CAMERA.height, CAMERA.width)).astype(np.uint8)
    assert [reason.code for reason in Recognizer([demo_model]).recognize(image, CAMERA).reasons] == ["nothing_found"]


def test_models_need_names_of_their_own(demo_model):
    with pytest.raises(InputError, match="share a name"):
        Recognizer([demo_model, replace(demo_model)])


def test_the_readme_example_runs(demo_model, unoccluded_scene, demo_camera_path, tmp_path, monkeypatch, capsys):
    readme = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    (tmp_path / "part.ply").write_bytes(DEMO_MESH.read_bytes())
    (tmp_path / "camera.yaml").write_bytes(demo_camera_path.read_bytes())
    cv2.imwrite(str(tmp_path / "bin.png"), unoccluded_scene[1])
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], {})
    assert capsys.readouterr().out.startswith("green")


def test_two_instances_at_one_pose_give_one_detection(demo_model, monkeypatch):
    image = make_bin([demo_model.part], 3, 0).photograph()
    rescore_instances = Detector.rescore_instances
    monkeypatch.setattr(Detector, "rescore_instances", lambda detector: 2 * rescore_instances(detector))
    assert len(Recognizer([demo_model]).recognize(image, CAMERA).detections) == 3
