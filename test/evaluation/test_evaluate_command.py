"""End-to-end tests of `evaluate` on a small simulated dataset."""

import csv
import json
import shutil

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robust_perception.cli.main import main
from robust_perception.evaluation.dataset import Dataset
from robust_perception.simulation.dataset import write_dataset
from robust_perception.simulation.dataset_config import DatasetConfig
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part


@pytest.fixture(scope="module")
def dataset_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("datasets") / "<b>&set"
    config = DatasetConfig(demo_camera(), 2, ("spread", "absent"), DEMO_DISTANCE, finish="matte")
    write_dataset([demo_part()], config, root, lambda *_: None)
    return root


@pytest.fixture
def dataset_copy(dataset_root, tmp_path):
    return shutil.copytree(dataset_root, tmp_path / "dataset")


@pytest.fixture(scope="module")
def model_directory(dataset_root):
    return dataset_root.parent / "models"


@pytest.fixture(scope="module")
def output_directory(dataset_root, model_directory):
    """The output of one evaluation, which also fills `model_directory`."""
    assert run_evaluate(dataset_root, dataset_root.parent / "output", "--models", model_directory) == 0
    return dataset_root.parent / "output"


def run_evaluate(dataset_root, output_directory, *options):
    return main(["evaluate", str(dataset_root), "--out", str(output_directory), *map(str, options)])


def read_results(output_directory):
    return [json.loads(line) for line in (output_directory / "results.jsonl").read_text().splitlines()]


def read_detections(output_directory):
    return [result["detections"] for result in read_results(output_directory)]


def test_scores_agree_with_written_poses(dataset_root, output_directory):
    results = read_results(output_directory)
    targets = [(result["scene_id"], result["im_id"], result["obj_id"]) for result in results]
    assert targets == [(201, 0, 1), (201, 1, 1), (401, 0, 1), (401, 1, 1)]
    ground_truth = json.loads((dataset_root / "test/000201/scene_gt.json").read_text())
    part = demo_part()
    points = part.vertices + part.centre
    match_count = 0
    for result in results[:2]:
        detected_point_sets = [
            Rotation.from_quat(detection["orientation"]).apply(points) + detection["position"]
            for detection in result["detections"]
        ]
        for instance in ground_truth[str(result["im_id"])]:
            expected = points @ np.reshape(instance["cam_R_m2c"], (3, 3)).T + np.divide(instance["cam_t_m2c"], 1000)
            errors = [np.linalg.norm(detected - expected, axis=1).max() for detected in detected_point_sets]
            match_count += min(errors, default=np.inf) < 0.1 * part.diameter
    scores = json.loads((output_directory / "scores.json").read_text())["all"]
    wrong_green_count, green_count = scores["wrong_count"]
    assert match_count >= 4
    assert green_count - wrong_green_count + scores["yellow_count"][0] == match_count


def test_csv_contains_same_poses_in_millimeters(output_directory):
    detections = [detection for detections in read_detections(output_directory) for detection in detections]
    rows = list(csv.DictReader((output_directory / "results.csv").read_text().splitlines()))
    assert rows
    for row, detection in zip(rows, detections, strict=True):
        assert np.array(row["t"].split(), float) == pytest.approx(np.multiply(detection["position"], 1000))
        rotation = Rotation.from_quat(detection["orientation"]).as_matrix()
        assert np.array(row["R"].split(), float) == pytest.approx(rotation.ravel(), abs=1e-6)


def test_report_has_stage_recall_and_escapes_names(output_directory):
    report = (output_directory / "report.html").read_text("utf-8")
    assert "<h2>Funnel</h2>" in report
    assert "&lt;b&gt;&amp;set" in report
    assert "<b>" not in report


def test_gallery_shows_every_miss_and_false_positive(dataset_root, model_directory, tmp_path):
    assert run_evaluate(dataset_root, tmp_path, "--models", model_directory, "--tolerance", 1e-6, "--no-funnel") == 0
    scores = json.loads((tmp_path / "scores.json").read_text())["all"]
    expected_image_count = scores["recall_count"][1] + scores["wrong_count"][1] + scores["yellow_count"][1]
    assert scores["recall"] == 0
    assert (tmp_path / "report.html").read_text("utf-8").count("<img") == expected_image_count


def test_cached_model_gives_same_poses_without_ground_truth(dataset_copy, model_directory, output_directory, tmp_path):
    for pattern in ("test/*/scene_gt*.json", "models/models_info.json", "workspace.json"):
        for path in list(dataset_copy.glob(pattern)):
            path.unlink()
    (model_path,) = model_directory.iterdir()
    modification_time_ns = model_path.stat().st_mtime_ns
    assert (
        run_evaluate(dataset_copy, tmp_path / "output", "--models", model_directory, "--distance", *DEMO_DISTANCE) == 0
    )
    assert model_path.stat().st_mtime_ns == modification_time_ns
    assert read_detections(tmp_path / "output") == read_detections(output_directory)
    assert "no ground truth" in (tmp_path / "output/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("test_targets_bop19.json", None, "BOP layout"),
        ("test_targets_bop19.json", "[]", "no targets"),
        ("test_targets_bop19.json", '[{"scene_id": 201}]', "im_id"),
        ("workspace.json", None, "--distance"),
        ("workspace.json", '{"distance_m": 3}', "workspace.json"),
        ("models/obj_000001.ply", None, "obj_000001.ply"),
        ("models/models_info.json", "{}", "models_info.json"),
        ("test/000401/gray/000001.png", None, "000001"),
        ("test/000401/scene_camera.json", '{"0": {"cam_K": [1, 2', "scene_camera.json"),
        ("test/000201/scene_gt.json", '{"0": [{"obj_id": 1}]}', "cam_R_m2c"),
    ],
)
def test_corrupt_dataset_is_rejected_and_existing_results_are_preserved(
    dataset_copy, tmp_path, capsys, file_name, content, expected_message
):
    if content is None:
        (dataset_copy / file_name).unlink()
    else:
        (dataset_copy / file_name).write_text(content)
    (tmp_path / "results.jsonl").write_text("existing")
    assert run_evaluate(dataset_copy, tmp_path) == 2
    assert expected_message in capsys.readouterr().err
    assert (tmp_path / "results.jsonl").read_text() == "existing"


@pytest.mark.parametrize(
    "options",
    [
        ("--parts", 7),
        ("--tolerance", 5),
        ("--distance", 450, 720),
        ("--views", 9),
        ("--views", 2),
        ("--depth",),
        ("--split", "val"),
    ],
)
def test_invalid_options_are_rejected(dataset_root, tmp_path, capsys, options):
    assert run_evaluate(dataset_root, tmp_path, *options) == 2
    assert "robust-perception: " in capsys.readouterr().err


def test_symmetry_is_declared_only_on_request(dataset_copy):
    path = dataset_copy / "models/models_info.json"
    entries = json.loads(path.read_text())
    entries["1"]["symmetries_discrete"] = [np.diag([-1, -1, 1, 1]).ravel().tolist()]
    path.write_text(json.dumps(entries))
    dataset = Dataset(dataset_copy)
    assert dataset.load_part(1).symmetry.describe() == "none"
    assert dataset.load_part(1, declare_symmetry=True).symmetry.describe() == "2-fold about z"
