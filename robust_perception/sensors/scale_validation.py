"""Consistency of the part's size, the camera and the distance range. A mismatch usually means wrong units."""

import math

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.settings import TrainingSettings

MIN_DIAMETER_PX = 20  # In a smaller image of a part, its edges blur into each other.
MAX_DIAMETER_TO_DISTANCE_RATIO = 1.5  # The centre of an asymmetric part may be 2/3 of its diameter from one end.
MAX_DISTANCE_RATIO = 10  # Of distance_max to distance_min. Detection time grows with the number of scale steps.


def format_size_mm(size: FloatArray) -> str:
    """Format lengths in metres as a string such as "64 x 44 x 4.5 mm"."""
    rounded_lengths_mm = [float(f"{1000 * length:.4g}") for length in size]
    return " x ".join(f"{length:g}" for length in rounded_lengths_mm) + " mm"


def compute_diameter_px(part: Part, camera: Camera, distance: float) -> float:
    """Return the part's diameter in pixels at `distance` metres."""
    return part.diameter * camera.focal / distance


def validate_part_scale(part: Part, camera: Camera, settings: TrainingSettings) -> None:
    """Raise InputError if the part is too large or too small for the distance range, or that range too wide."""
    distance_min, distance_max = settings.distance_min, settings.distance_max
    diameter_px = compute_diameter_px(part, camera, distance_max)
    size_text = f"The part {part.name} measures {format_size_mm(part.size)}"
    remedy = "Check the units of the CAD file, and the distance, which is in metres."
    if diameter_px > math.hypot(camera.width, camera.height):
        raise InputError(
            f"{size_text}. Even at distance_max ({distance_max:g} m) it is {diameter_px:.0f} pixels wide, larger than "
            f"the {camera.width}x{camera.height} view. {remedy}"
        )
    if part.diameter > MAX_DIAMETER_TO_DISTANCE_RATIO * distance_min:
        raise InputError(f"{size_text}. At distance_min ({distance_min:g} m) it could touch the camera. {remedy}")
    if diameter_px < MIN_DIAMETER_PX:
        raise InputError(
            f"{size_text}. At distance_max ({distance_max:g} m) it is only {diameter_px:.2g} pixels wide; the minimum "
            f"is {MIN_DIAMETER_PX}. {remedy}"
        )
    if distance_max > MAX_DISTANCE_RATIO * distance_min:
        raise InputError(
            f"distance_min ({distance_min:g} m) and distance_max ({distance_max:g} m) are more than a factor of "
            f"{MAX_DISTANCE_RATIO} apart. Give the range in which the parts really lie."
        )
