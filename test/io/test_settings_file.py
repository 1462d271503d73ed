import argparse
from dataclasses import fields

import pytest

from robust_perception.cli import options
from robust_perception.errors import InputError
from robust_perception.settings import Settings, TrainingSettings

EXPECTED = Settings(tolerance_mm=2.0, focal_sigma=0.00001, roi=(10, 20, 300, 200))
PLAIN_YAML = "tolerance_mm: 2\nfocal_sigma: 1e-05  # relative\nroi: [010, 20, 300, 200]\ntolerance_point:\n"
SHARED_PARAMETER_FILE = """
/**:
  ros__parameters: {use_sim_time: true, robot_ip: 10.0.0.2, tolerance_mm: 5, focal_sigma: 1e-05}
cell:
  camera_driver:
    ros__parameters: {exposure: 200, gain: 2, threads: 3}
  recognizer:
    ros__parameters: {tolerance_mm: 2, roi: [10, 20, 300, 200]}
"""


def parse_arguments(add_options, arguments):
    parser = argparse.ArgumentParser()
    add_options(parser)
    return parser.parse_args(arguments)


def load_settings(path):
    return options.parse_settings(parse_arguments(options.add_settings_options, ["--settings", str(path)]))


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN_YAML.encode(),
        PLAIN_YAML.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        PLAIN_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        ("/**:\n  ros__parameters:\n    " + PLAIN_YAML.replace("\n", "\n    ")).encode(),
        PLAIN_YAML.replace(": ", ":\t").encode("utf-16"),
        f"# Größe\n{PLAIN_YAML}".encode("cp1252"),
        SHARED_PARAMETER_FILE.encode(),
        SHARED_PARAMETER_FILE.replace("recognizer", "bracket_finder").encode(),
    ],
)
def test_every_file_variant_gives_the_same_settings(tmp_path, contents):
    (tmp_path / "settings.yaml").write_bytes(contents)
    assert load_settings(tmp_path / "settings.yaml") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("tolerence_mm: 2", "nearest is 'tolerance_mm'"),
        ("/**: {ros__parameters: {tolerence_mm: 2}}", "nearest is 'tolerance_mm'"),
        ("a: {ros__parameters: {threads: 1}}\nb: {ros__parameters: {threads: 2}}", "several nodes"),
        ("tolerance-deg: 2", "nearest is 'tolerance_deg'"),
        ("tolerence_mm: {}", "nearest is 'tolerance_mm'"),
        ("tolerance_mm: 1,5", "tolerance_mm is '1,5'. Give a number"),
        ("tolerance_mm: 2 mm", "Give a number"),
        ("tolerance_mm: -1", "at least 0"),
        ("tolerance_mm: nan", "Give a number"),
        ("tolerance_mm:2", "space after each colon"),
        ("tolerance_mm: 2\ntolerance_mm: 3", "line 2: tolerance_mm is given twice"),
        ("threads: 1.5", "an integer"),
        ("roi: [1, 2, 3]", "four integers"),
        ("roi: 1234", "four integers"),
        ("roi: [1, 2, 0, 4]", "no pixel"),
        ("estimator: ransac", "one of reweighted"),
    ],
)
def test_error_message_names_the_mistake(tmp_path, text, message_pattern):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(InputError, match=message_pattern):
        load_settings(tmp_path / "settings.yaml")


@pytest.mark.parametrize("arguments", [(0.6, 0.4), (400, 700), (0, 1), (0.4, 0.6, (0, 0, 0)), (0.4, float("inf"))])
def test_invalid_training_settings_are_rejected(arguments):
    with pytest.raises(InputError):
        TrainingSettings(*arguments)


def test_options_override_the_file(tmp_path):
    (tmp_path / "settings.yaml").write_text(PLAIN_YAML + "distance_min: 0.4\ndistance_max: 0.5\nfinish: matte\n")
    file_option = ["--settings", str(tmp_path / "settings.yaml")]
    settings = options.parse_settings(
        parse_arguments(options.add_settings_options, [*file_option, "--tolerance-mm", "3", "--exact"])
    )
    assert settings == Settings(3.0, roi=EXPECTED.roi, focal_sigma=0, principal_point_sigma=0, size_sigma=0)
    training = parse_arguments(
        options.add_training_options, [*file_option, "--lamps", "0", "0", "-1", "--lamps", "1", "0", "-1"]
    )
    expected = TrainingSettings(0.4, 0.5, finish="matte", lamps=((0, 0, -1), (1, 0, -1)))
    assert options.parse_training_settings(training) == expected


def test_every_setting_is_an_option():
    assert {setting.name for setting in fields(Settings)} <= set(
        vars(parse_arguments(options.add_settings_options, []))
    )
