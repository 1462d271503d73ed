"""The contribution of each stage: the recogniser on the same piles, with one stage disabled at a time.

The classifiers stay as they were fitted, with every stage enabled.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.detection.options import DetectionOptions
from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.evaluation.experiments.piles import SimulatedScene, generate_scenes, train_demo_model
from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.prediction.distributions import GAUSSIAN
from robust_perception.prediction.features import sort_features
from robust_perception.prediction.model import Model
from robust_perception.prediction.viewpoint_model import DETECTABILITY_ROW
from robust_perception.recognizer import Recognizer
from robust_perception.settings import Settings
from robust_perception.simulation.parts import demo_camera

DEFAULT_TRIAL_COUNT = 40  # Piles.
METRIC_NAMES = ("recall of greens", "with yellows", "wrong greens", "CPU ms")


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    write_report(output_directory, *measure_variants(train_demo_model(), trial_count, seed))


def measure_variants(model: Model, trial_count: int, seed: int) -> tuple[dict[str, FloatArray], int]:
    """Return each variant's metrics (METRIC_NAMES) and the pickable part count. Times are medians, on one thread."""
    recognizers = build_variants(model)
    scenes = list(generate_scenes(model, trial_count, seed))
    recognizers["everything"].warm_up()
    outcomes = np.array([[_evaluate_scene(variant, scene) for variant in recognizers.values()] for scene in scenes])
    pickable_count = sum(len(scene.pickable_poses) for scene in scenes)
    recalls = outcomes[..., :2].sum(axis=0) / pickable_count
    table = np.column_stack([recalls, outcomes[..., 2].sum(axis=0), np.median(outcomes[..., 3], axis=0)])
    return dict(zip(recognizers, table, strict=True)), pickable_count


def write_report(output_directory: Path, variants: dict[str, FloatArray], pickable_count: int) -> None:
    figure, (recall_panel, time_panel) = create_plot(2)
    names = list(variants)[::-1]
    table = np.array(list(variants.values()))[::-1]
    for column in (1, 0):
        recall_panel.barh(names, table[:, column], label=METRIC_NAMES[column])
    recall_panel.set(xlabel="fraction of the pickable parts", xlim=(0, 1), ylim=(-2, len(names) - 0.4))
    time_panel.barh(names, table[:, 3])
    time_panel.set(xlabel="CPU ms per frame", yticklabels=[], ylim=recall_panel.get_ylim())
    rows = [[name, *row[:2], round(row[2]), round(row[3]), pickable_count] for name, row in variants.items()]
    write_table(output_directory / "ablation.csv", ["variant", *METRIC_NAMES, "parts"], rows)
    write_plot(output_directory / "ablation.png", figure)


def build_variants(model: Model) -> dict[str, Recognizer]:
    """Return single-threaded recognisers by name: the complete one, then one without each stage."""
    defaults = DetectionOptions()
    empty_relations = model.relations._replace(
        junctions=np.zeros_like(model.relations.junctions), triples=np.full_like(model.relations.triples, -1)
    )
    detectabilities = model.viewpoint_model.features[:, DETECTABILITY_ROW]
    sorted_by_detectability = sort_features(model.viewpoint_model, detectabilities)
    unsorted = sort_features(model.viewpoint_model, np.sign(detectabilities))
    statistics = model.statistics
    uninformative_statistics = statistics._replace(
        families=np.full_like(statistics.families, GAUSSIAN), scales=np.full_like(statistics.scales, np.inf)
    )
    variants = {
        "everything": (model, defaults),
        "first round only": (model, replace(defaults, rounds=defaults.rounds[:1])),
        "no interpretation tree": (model, replace(defaults, use_interpretation_tree=False)),
        "no rivals": (model, replace(defaults, rival_search_count=0)),
        "no scene": (model, replace(defaults, rescore_in_scene=False)),
        "no relations": (replace(model, relations=empty_relations), defaults),
        "no statistics": (replace(model, statistics=uninformative_statistics), defaults),
        "order of D alone": (replace(model, viewpoint_model=sorted_by_detectability), defaults),
        "random order": (replace(model, viewpoint_model=unsorted), defaults),
    }
    return {name: Recognizer([variant], Settings(threads=1), options) for name, (variant, options) in variants.items()}


def _evaluate_scene(recognizer: Recognizer, scene: SimulatedScene) -> tuple[int, int, int, float]:
    """Count the pickable parts with a correct green, those with any correct pose, and wrong greens. Add CPU ms."""
    part = recognizer.models[0].part
    start_time = time.thread_time()
    detections = recognizer.recognize(scene.image, demo_camera()).detections
    duration_ms = 1000 * (time.thread_time() - start_time)
    poses = [part.to_centered_pose(detection.pose) for detection in detections]
    is_match = np.array(
        [[not exceeds_tolerance(truth, pose, part, recognizer.settings) for pose in poses] for truth in scene.poses],
        bool,
    )
    is_green = np.array([detection.light == "green" for detection in detections], bool)
    pickable_matches = is_match[[truth in scene.pickable_poses for truth in scene.poses]]
    green_count = int(pickable_matches[:, is_green].any(axis=1).sum())
    detected_count = int(pickable_matches.any(axis=1).sum())
    wrong_green_count = int((is_green & ~is_match.any(axis=0)).sum())
    return green_count, detected_count, wrong_green_count, duration_ms
