"""Options shared by subcommands. Precedence of a setting's value: its option, --settings, its default."""

import argparse
from dataclasses import MISSING, Field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robust_perception.errors import InputError
from robust_perception.io.settings_file import read_settings
from robust_perception.settings import FIELD_TYPES, Settings, TrainingSettings

if TYPE_CHECKING:
    from robust_perception.grasping.gripper import Gripper

SettingsClass = type[Settings] | type[TrainingSettings]

EXACT_SETTINGS: dict[str, Any] = {"focal_sigma": 0.0, "principal_point_sigma": 0.0, "size_sigma": 0.0}


def add_model_option(parser: argparse.ArgumentParser) -> None:
    """Add --model. `arguments.model` is a list of paths."""
    parser.add_argument("--model", type=Path, action="append", required=True, help="a file from `train`; repeatable")


def add_camera_options(parser: argparse.ArgumentParser) -> None:
    """Add --camera and --rectified, the arguments of `load_camera`."""
    parser.add_argument(
        "--camera",
        type=Path,
        required=True,
        metavar="CAMERA.yaml",
        help="the camera's calibration: a file, BAG or BAG:TOPIC",
    )
    parser.add_argument("--rectified", action="store_true", help="the images are rectified: use P, not K and D")


def add_depth_scale_option(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    help_text = "metres per unit of --depth (default: 0.001; 1 for floats with a median up to 50)"
    parser.add_argument("--depth-scale", type=float, metavar="M", help=help_text)


def add_gripper_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gripper", type=Path, metavar="FILE", help="add this gripper's grasps to each green detection"
    )


def load_gripper_option(arguments: argparse.Namespace) -> "Gripper | None":
    if arguments.gripper is None:
        return None
    from robust_perception.grasping.gripper import load_gripper  # deferred: slow to import

    return load_gripper(arguments.gripper)


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    group = _add_field_options(parser, Settings)
    group.add_argument("--exact", action="store_true", help="treat the calibration and the part's size as exact")


def parse_settings(arguments: argparse.Namespace) -> Settings:
    values = _read_field_values(arguments, Settings)
    if arguments.exact:
        values |= EXACT_SETTINGS
    return Settings(**values)


def add_training_options(parser: argparse.ArgumentParser) -> None:
    help_text = "range from the camera to the part's centre, in metres"
    parser.add_argument("--distance", type=float, nargs=2, metavar=("MIN", "MAX"), help=help_text)
    _add_field_options(parser, TrainingSettings)


def parse_training_settings(
    arguments: argparse.Namespace, distance_range: tuple[float, float] | None = None
) -> TrainingSettings:
    """`distance_range`, in metres, replaces --distance."""
    values = _read_field_values(arguments, TrainingSettings)
    if distance_range or arguments.distance:
        values["distance_min"], values["distance_max"] = distance_range or arguments.distance
    if "distance_min" not in values or "distance_max" not in values:
        alternatives = ", or else --depth FILE or --width-px N" if "width_px" in arguments else ""
        raise InputError(
            f"The distance from the camera to the part is missing. Give --distance MIN MAX, in metres{alternatives}."
        )
    return TrainingSettings(**values)


def _add_field_options(parser: argparse.ArgumentParser, settings_class: SettingsClass) -> argparse._ArgumentGroup:
    """Add --settings, and one option for each field of `settings_class` that has a default."""
    group = parser.add_argument_group("settings")
    group.add_argument("--settings", type=Path, metavar="FILE", help="YAML with lines such as `tolerance_mm: 2`")
    for field in fields(settings_class):
        if field.default is not MISSING:
            group.add_argument(f"--{field.name.replace('_', '-')}", **_build_option_keywords(field))
    return group


def _build_option_keywords(field: Field[Any]) -> dict[str, Any]:
    """Return the keyword arguments of `add_argument` for a settings field."""
    element_type, shape, _ = FIELD_TYPES[field.type]
    keywords: dict[str, Any] = {"type": element_type, "help": field.metadata["help"].replace("%", "%%")}
    if shape:
        keywords["nargs"] = shape[-1]
        keywords["metavar"] = ("X", "Y", "Z") if shape[-1] == 3 else ("X", "Y", "W", "H")
    elif element_type is str:
        keywords["choices"] = field.metadata["choices"]
    else:
        keywords["metavar"] = "N"
    if len(shape) == 2:
        keywords["action"] = "append"
        keywords["help"] += "; repeatable"
    if field.default:
        keywords["help"] += f" (default: {field.default})"
    return keywords


def _read_field_values(arguments: argparse.Namespace, settings_class: SettingsClass) -> dict[str, Any]:
    """Return the values of the --settings file, overridden by those of the options."""
    option_values = {field.name: getattr(arguments, field.name, None) for field in fields(settings_class)}
    file_values = read_settings(arguments.settings, settings_class) if arguments.settings else {}
    return file_values | {name: value for name, value in option_values.items() if value is not None}
