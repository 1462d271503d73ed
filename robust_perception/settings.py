"""Recognition and training settings. Field names and descriptions generate the CLI options and ROS parameters."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Real
from typing import Any, NamedTuple

from robust_perception.errors import InputError

Vector = tuple[float, float, float]


def make_field(
    default: Any, description: str, minimum: float = 0, maximum: float = math.inf, choices: tuple[str, ...] = ()
) -> Any:
    """Create a dataclass field that `validate_fields` restricts to [minimum, maximum], or to `choices`."""
    metadata = {"help": description, "minimum": minimum, "maximum": maximum, "choices": choices}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    """Settings of the recognizer. Zero means "not set" for tolerances and limits."""

    tolerance_mm: float = make_field(0.0, "maximum error of a green pose; with no tolerance, a tenth of the diameter")
    tolerance_deg: float = make_field(0.0, "maximum rotation error of a green pose", maximum=180)
    tolerance_sideways_mm: float = make_field(0.0, "maximum error perpendicular to the line of sight")
    tolerance_depth_mm: float = make_field(0.0, "maximum error along the line of sight")
    tolerance_point: Vector | None = make_field(
        None, "where the tolerance applies, in metres in the CAD file's axes; unset: at every point", minimum=-math.inf
    )
    focal_sigma: float = make_field(0.001, "relative standard deviation of the focal length", maximum=0.2)
    principal_point_sigma: float = make_field(0.5, "standard deviation of the principal point, in pixels", maximum=1000)
    size_sigma: float = make_field(0.001, "relative standard deviation of the part's size", maximum=0.2)
    mirror_odds: float = make_field(
        0.05, "prior odds that an instance of a chiral part is its mirror image; 0: it never is", maximum=1
    )
    roi: tuple[int, int, int, int] | None = make_field(
        None, "x, y, width and height of the image region that contains the parts' centres", minimum=-1e6, maximum=1e6
    )
    parts_wanted: int = make_field(0, "stop at this many green detections; 0: find all", maximum=1e6)
    deadline: float = make_field(0.0, "seconds after which a frame's search stops; 0: never")
    follow: int = make_field(
        0, "track parts from frame to frame, with a full detection every this many frames", maximum=1e6
    )
    threads: int = make_field(0, "number of worker threads; 0: one per core", maximum=1024)
    estimator: str = make_field(
        "reweighted", "robust estimator of the final fit", choices=("reweighted", "l1", "lmeds", "snooping")
    )
    next_view_tilt_deg: float = make_field(
        35.0, "largest angle of the next view from the first view's axis", maximum=90
    )
    next_view_distance_min: float = make_field(0.0, "least distance of the next view from the parts, in metres")
    next_view_distance_max: float = make_field(0.0, "greatest distance of the next view, in metres; 0: no limit")

    def __post_init__(self) -> None:
        validate_fields(self)
        if 0 < self.next_view_distance_max < self.next_view_distance_min:
            raise InputError(
                f"next_view_distance_min ({self.next_view_distance_min:g} m) must not exceed "
                f"next_view_distance_max ({self.next_view_distance_max:g} m)."
            )
        if self.roi is not None and min(self.roi[2:]) < 1:
            raise InputError(f"roi is {self.roi}, which contains no pixel. Give x, y, width and height.")


@dataclass(frozen=True)
class TrainingSettings:
    """The viewing region, the illumination region and the thresholds that a model is trained for."""

    distance_min: float = make_field(
        MISSING, "minimum distance from the camera to the part's centre, in metres", minimum=0.005, maximum=50
    )
    distance_max: float = make_field(MISSING, "maximum distance, in metres", minimum=0.005, maximum=50)
    up: Vector = make_field((0.0, 0.0, 1.0), "the direction of the CAD file that faces the camera", minimum=-math.inf)
    max_tilt_deg: float = make_field(180.0, "maximum angle between `up` and the direction to the camera", maximum=180)
    lamps: tuple[Vector, ...] = make_field(
        (), "directions from the part to the light sources, in the camera's axes; none: any", minimum=-math.inf
    )
    finish: str = make_field("any", "the part's surface material", choices=("any", "matte", "glossy", "metal"))
    feature_threshold: float = make_field(0.2, "Camps' t_f: the minimum detectability of a feature", maximum=1)
    relation_threshold: float = make_field(
        0.3, "Camps' t_R: the minimum detectability of a junction or a triple", maximum=1
    )

    def __post_init__(self) -> None:
        validate_fields(self)
        if self.distance_min > self.distance_max:
            raise InputError(
                f"distance_min ({self.distance_min:g} m) must not exceed distance_max ({self.distance_max:g} m). "
                "Give MIN MAX."
            )
        if not all(any(direction) for direction in (self.up, *self.lamps)):
            raise InputError(
                f"A direction in up {self.up} or lamps {self.lamps} is all zeros. Give a vector such as 0 0 1."
            )


class FieldType(NamedTuple):
    """How the values of one field annotation are parsed and described."""

    element_type: type
    shape: tuple[int, ...]  # -1: any length
    description: str


FIELD_TYPES: dict[Any, FieldType] = {
    float: FieldType(float, (), "a number"),
    int: FieldType(int, (), "an integer"),
    bool: FieldType(bool, (), "true or false"),
    str: FieldType(str, (), "a string"),
    tuple[str, ...]: FieldType(str, (-1,), "a list of strings"),
    tuple[float, ...]: FieldType(float, (-1,), "a list of numbers"),
    Vector: FieldType(float, (3,), "three numbers"),
    Vector | None: FieldType(float, (3,), "three numbers"),
    tuple[int, int, int, int] | None: FieldType(int, (4,), "four integers"),
    tuple[Vector, ...]: FieldType(float, (-1, 3), "a list of directions of three numbers each"),
}


def validate_fields(settings: Any) -> None:
    """Convert each field to built-in scalars and tuples, in place. Raises InputError for a wrong type or range."""
    for setting in fields(settings):
        value = getattr(settings, setting.name)
        if value is None and setting.default is None:
            continue
        field_type = FIELD_TYPES[setting.type]
        try:
            converted = _convert_value(value, field_type.element_type, field_type.shape, setting.metadata)
        except (TypeError, ValueError, KeyError, OverflowError):
            expected = _describe_valid_values(setting)
            raise InputError(
                f"{setting.name} is {value!r:.60}. Give {expected} ({setting.metadata['help']})."
            ) from None
        object.__setattr__(settings, setting.name, converted)


def _describe_valid_values(setting: Field[Any]) -> str:
    if setting.metadata["choices"]:
        return f"one of {', '.join(setting.metadata['choices'])}"
    field_type = FIELD_TYPES[setting.type]
    phrases = [field_type.description]
    if field_type.element_type in (int, float):
        limits = {"at least": setting.metadata["minimum"], "at most": setting.metadata["maximum"]}
        phrases += [f"{relation} {limit:g}" for relation, limit in limits.items() if math.isfinite(limit)]
    return ", ".join(phrases)


def _convert_value(value: Any, element_type: type, shape: tuple[int, ...], metadata: Mapping[str, Any]) -> Any:
    if shape:
        if isinstance(value, str | Mapping) or shape[0] not in (-1, len(value)):
            raise ValueError
        return tuple(_convert_value(element, element_type, shape[1:], metadata) for element in value)
    if element_type is bool:
        return {"true": True, "false": False}[str(value).lower()]
    if element_type is str:
        if not isinstance(value, str) or (metadata["choices"] and value not in metadata["choices"]):
            raise ValueError
        return value
    if isinstance(value, bool) or not isinstance(value, Real | str):
        raise TypeError
    number = float(value)
    is_in_range = math.isfinite(number) and metadata["minimum"] <= number <= metadata["maximum"]
    if not is_in_range or element_type(number) != number:
        raise ValueError
    return element_type(number)


DEFAULT_SETTINGS = Settings()
