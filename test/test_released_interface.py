"""The names that the first release documents. Names may be added to the package, but none of these may be removed."""

import argparse
import inspect
import pkgutil
from dataclasses import MISSING, fields, is_dataclass

import numpy as np
import pytest

import robust_perception as rp
from robust_perception.cli.main import build_parser
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

SETTINGS_OPTIONS = """--settings --tolerance-mm --tolerance-deg --tolerance-sideways-mm --tolerance-depth-mm
    --tolerance-point --focal-sigma --principal-point-sigma --size-sigma --mirror-odds --roi --parts-wanted --deadline
    --follow --threads --estimator --exact"""
BAG_OPTIONS = "--model --image-topic --info-topic --rectified --no-rectified --frame-id --target-frame"
OPTIONS = {
    "train": """--units --symmetry --out --name --images --camera --rectified --distance --settings --up
        --max-tilt-deg --lamps --finish --feature-threshold --relation-threshold""",
    "recognize": f"--model --camera --rectified --overlay {SETTINGS_OPTIONS}",
    "replay": f"""--record --record-overlay --expect --expect-mm --expect-deg --junit --report --jobs --scheduler
        {BAG_OPTIONS} {SETTINGS_OPTIONS}""",
    "evaluate": f"--out --distance --tolerance --models --parts --no-funnel {SETTINGS_OPTIONS}",
    "simulate": """--units --out --images --layouts --size --focal --distance --diameter --finish --colour --wear
        --jpeg --systematic-errors --seed""",
    "plan": f"--out --views {SETTINGS_OPTIONS}",
    "check": f"{BAG_OPTIONS} {SETTINGS_OPTIONS}",
    "experiment": "--out --trials --seed",
    "demo": "--units --symmetry --ros --out",
}
CHOICES = {
    "--units": "m cm mm in",
    "--finish": "any matte glossy metal",
    "--estimator": "reweighted l1 lmeds snooping",
    "--layouts": "single spread pile absent",
}
EXPERIMENTS = ["views", "matching", "selection", "ablation", "estimators", "calibration"]

SETTINGS_DEFAULTS = {
    "tolerance_mm": 0.0,
    "tolerance_deg": 0.0,
    "tolerance_sideways_mm": 0.0,
    "tolerance_depth_mm": 0.0,
    "tolerance_point": None,
    "focal_sigma": 0.001,
    "principal_point_sigma": 0.5,
    "size_sigma": 0.001,
    "mirror_odds": 0.05,
    "roi": None,
    "parts_wanted": 0,
    "deadline": 0.0,
    "follow": 0,
    "threads": 0,
    "estimator": "reweighted",
}
TRAINING_SETTINGS_DEFAULTS = {
    "distance_min": MISSING,
    "distance_max": MISSING,
    "up": (0.0, 0.0, 1.0),
    "max_tilt_deg": 180.0,
    "lamps": (),
    "finish": "any",
    "feature_threshold": 0.2,
    "relation_threshold": 0.3,
}

RESULT_KEYS = "light reasons seconds detections rejected"
DETECTION_KEYS = """part light score reasons rivals position orientation covariance error_bound_mm error_bound_deg
    visible_fraction figures"""
RIVAL_KEYS = "part score position orientation"
REASON_KEYS = "code message"
FIGURES = """tolerance_used theoretical_sensitivity empirical_sensitivity variance_factor variance_test redundancy
    misfit_px measured_share distortion_test log_odds margin score_margin fit_shift fit_misfit"""

# Paths are relative to the package. Parameters are in positional order.
PARAMETERS = {
    "load_part": "path units declared name",
    "load_camera": "path rectified",
    "read_image": "path",
    "train": "part camera settings progress",
    "save_model": "model path",
    "load_model": "path",
    "Camera": "width height fx fy cx cy lens distortion",
    "TrainingSettings": "distance_min distance_max",
    "Recognizer": "models settings",
    "Recognizer.recognize": "self image camera",
    "Pose.apply": "self points",
    "prediction.model_file.load_model": "path",
    "simulation.bin.SimulatedBin": "parts camera distance count seed",
    "simulation.bin.SimulatedBin.photograph": "self camera_pose",
    "simulation.bin.SimulatedBin.remove": "self index",
    "simulation.shapes.random_part": "seed",
    "simulation.shapes.near_twin": "seed",
    "simulation.practice.write_practice_sets": "clean worn",
    "estimation.adjustment.adjust": "design observed",
    "diagnosis.testability.examine_errors": "adjustment",
    "diagnosis.testability.ErrorTests.theoretical_sensitivity": "self subset",
    "diagnosis.testability.ErrorTests.empirical_sensitivity": "self subset",
}
ATTRIBUTES = {
    "InputError": "args",
    "Part": "name",
    "Model": "part statistics",
    "DeclaredSymmetry": "parse",
    "Recognizer": "recognize warm_up reset",
    "Result": "light detections greens reasons rejected seconds to_json",
    "Detection": """part light score pose covariance error_bound_mm error_bound_deg visible_fraction reasons rivals
        figures""",
    "Pose": "rotation translation quaternion matrix apply inverse __matmul__",
    "Reason": "code message",
    "Rival": "part pose score",
    "simulation.bin.SimulatedBin": "photograph truth remove shake",
    "simulation.parts": "DEMO_DISTANCE demo_camera demo_part",
    "diagnosis.testability.ErrorTests": "redundancy_numbers detectable_errors empirical_sensitivity",
    "diagnosis.groups": "examine_groups",
    "diagnosis.precision": "__name__",
}


def get_actions(command):
    """Return the subcommand's argparse actions by option string, or by destination for a positional argument."""
    parser = build_parser(command)
    subparsers = next(action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    actions = subparsers.choices[command]._actions
    return {name: action for action in actions for name in action.option_strings or [action.dest]}


def find_missing(expected_names, actual_names):
    return set(expected_names.split()) - set(actual_names)


@pytest.mark.parametrize("command", OPTIONS)
def test_subcommand_accepts_released_options_and_choices(command):
    actions = get_actions(command)
    assert not find_missing(OPTIONS[command], actions)
    for option in CHOICES.keys() & OPTIONS[command].split():
        assert not find_missing(CHOICES[option], actions[option].choices)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_released_experiment_is_selectable_and_importable(name):
    assert name in get_actions("experiment")["name"].choices
    module = pkgutil.resolve_name(f"robust_perception.evaluation.experiments.{name}")
    assert callable(module.run_experiment)
    assert module.DEFAULT_TRIAL_COUNT > 0


@pytest.mark.parametrize(
    ("settings_class", "expected"),
    [(rp.Settings, SETTINGS_DEFAULTS), (rp.TrainingSettings, TRAINING_SETTINGS_DEFAULTS)],
)
def test_settings_have_released_fields_and_defaults(settings_class, expected):
    defaults = {field.name: field.default for field in fields(settings_class)}
    assert {name: defaults[name] for name in expected} == expected


def test_result_json_has_released_keys():
    pose = rp.Pose(np.eye(3), np.zeros(3))
    reason = rp.Reason("rival_pose", "message")
    rival = rp.Rival("part", pose, 0.4)
    detection = rp.Detection("part", "yellow", 0.6, pose, np.eye(6), 1.0, 1.0, 1.0, reasons=(reason,), rivals=(rival,))
    result = rp.Result(detections=(detection,), reasons=(reason,), rejected=rival).to_json()
    assert not find_missing(RESULT_KEYS, result)
    assert not find_missing(DETECTION_KEYS, result["detections"][0])
    assert not find_missing(RIVAL_KEYS, result["detections"][0]["rivals"][0])
    assert not find_missing(RIVAL_KEYS, result["rejected"])
    assert not find_missing(REASON_KEYS, result["reasons"][0])


@pytest.mark.parametrize("path", PARAMETERS)
def test_callable_has_released_parameters(path):
    expected = PARAMETERS[path].split()
    parameters = list(inspect.signature(pkgutil.resolve_name(f"robust_perception.{path}")).parameters)
    assert parameters[: len(expected)] == expected


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_class_or_module_has_released_attributes(path):
    owner = pkgutil.resolve_name(f"robust_perception.{path}")
    field_names = [field.name for field in fields(owner)] if is_dataclass(owner) else []
    assert not find_missing(ATTRIBUTES[path], [*dir(owner), *field_names])


def test_documented_example_reports_released_figures(demo_model):
    simulated_bin = SimulatedBin([demo_part()], demo_camera(), DEMO_DISTANCE, count=8, seed=1)
    recognizer = rp.Recognizer([demo_model])
    recognizer.settings = rp.Settings(parts_wanted=1)
    detection = recognizer.recognize(simulated_bin.photograph(), demo_camera()).detections[0]
    assert not find_missing(FIGURES, detection.figures)
    assert not find_missing("part pose visible_fraction", dir(simulated_bin.truth[0]))
    assert detection.part == demo_model.part.name
    assert demo_model.statistics.describe()
