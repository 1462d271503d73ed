"""Settings from a YAML file."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import fields
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from robust_perception.errors import InputError
from robust_perception.io.yaml_file import find_nearest_name, read_mapping
from robust_perception.settings import Settings, TrainingSettings

UNSET_VALUES: tuple[Any, ...] = ("", "~", "null", "Null", "NULL", [])
SETTING_NAMES = [setting.name for setting in fields(Settings) + fields(TrainingSettings)]
NODE_NAME = "recognizer"
MIN_TYPO_SIMILARITY = 0.85  # of an unknown name under a wildcard to a known name; a lower one is another node's


def read_values(path: str | Path, known_names: Collection[str] | None = None) -> dict[str, Any]:
    """Read a plain settings file, or the recognizer's parameters from a ROS parameter file.

    Other nodes' sections are skipped. So are their parameters under a wildcard, if `known_names` is given.
    """
    document = read_mapping(path, "settings file")
    sections = dict(_iterate_node_sections(document, ""))
    if not sections:
        while len(document) == 1 and isinstance(nested := next(iter(document.values())), dict) and nested:
            document = nested
        return document
    values: dict[str, Any] = {}
    named_sections = {}
    for node_name, section in sections.items():
        if "*" in node_name.rpartition("/")[2]:
            values |= {name: value for name, value in section.items() if _is_own_parameter(name, known_names)}
        else:
            named_sections[node_name] = section
    own_names = [name for name in named_sections if name.rpartition("/")[2] == NODE_NAME] or [
        name
        for name, section in named_sections.items()
        if len(sections) == 1 or 2 * len(section.keys() & set(known_names or SETTING_NAMES)) > len(section)
    ]
    if len(own_names) > 1 or (not own_names and len(named_sections) == len(sections)):
        raise InputError(
            f"{path} contains the parameters of several nodes, {list(sections)}. Name exactly one of them {NODE_NAME}."
        )
    return values | (named_sections[own_names[0]] if own_names else {})


def _iterate_node_sections(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each node's name, with its namespace, and its `ros__parameters`."""
    for key, value in mapping.items():
        if key == "ros__parameters" and (isinstance(value, dict) or not value):
            yield prefix, value or {}
        elif isinstance(value, dict):
            yield from _iterate_node_sections(value, f"{prefix}/{key.strip('/')}")


def _is_own_parameter(name: str, known_names: Collection[str] | None) -> bool:
    return known_names is None or bool(get_close_matches(name, list(known_names), cutoff=MIN_TYPO_SIMILARITY))


def read_settings(path: str | Path, settings_class: type[Settings] | type[TrainingSettings]) -> dict[str, Any]:
    """Read the fields of `settings_class` that a file sets. One file may contain the fields of both classes."""
    values = read_values(path, SETTING_NAMES)
    try:
        validate_names(values, SETTING_NAMES)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return {
        setting.name: values[setting.name]
        for setting in fields(settings_class)
        if values.get(setting.name, "") not in UNSET_VALUES
    }


def validate_names(names: Iterable[str], known_names: list[str]) -> None:
    """Raise InputError for an unknown name, whose value would otherwise be ignored silently."""
    for name in names:
        if name not in known_names:
            raise InputError(
                f"There is no setting {name!r:.60}. The nearest is {find_nearest_name(name, known_names)!r}."
            )
