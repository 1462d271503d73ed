"""The parameters of a simulated dataset."""

from dataclasses import dataclass
from typing import NamedTuple

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part


class Layout(NamedTuple):
    instance_count: int
    distractor_count: int
    scene_kind: str  # of the path tracer


LAYOUTS = {
    "single": Layout(1, 0, "pile"),
    "spread": Layout(4, 4, "mixed"),
    "pile": Layout(16, 0, "pile"),
    "absent": Layout(0, 6, "absent"),
}
FINISHES_BY_MATERIAL = {  # The path tracer's finishes for each choice of TrainingSettings.finish.
    "any": ("machined", "cast", "plastic", "black"),
    "matte": ("cast", "plastic"),
    "glossy": ("plastic", "black"),
    "metal": ("machined", "cast"),
}
RENDERERS = ("raster", "path-traced")
VIEW_WIDTH_RANGE_DIAMETERS = (4.0, 6.4)  # The view's width at the default minimum and maximum distance.


@dataclass(frozen=True)
class DatasetConfig:
    """If `distance` is None, each part's distance range follows from its diameter."""

    camera: Camera
    image_count: int = 4  # Arrangements per part and layout.
    layouts: tuple[str, ...] = tuple(LAYOUTS)
    distance: tuple[float, float] | None = None
    colour: bool = False
    finish: str = "any"
    systematic_errors: bool = False
    wear: bool = False
    jpeg_quality: int = 0  # 0 selects PNG.
    seed: int = 0
    renderer: str = RENDERERS[0]
    sample_count: int = 8  # Paths per pixel of the path tracer.
    with_depth: bool = False
    view_count: int = 1  # Per arrangement.

    def get_distance_range(self, part: Part) -> tuple[float, float]:
        """Return the minimum and maximum distance of `part` in metres."""
        min_distance, max_distance = (
            round(view_width * part.diameter * self.camera.focal / self.camera.width, 6)
            for view_width in VIEW_WIDTH_RANGE_DIAMETERS
        )
        return self.distance or (min_distance, max_distance)
