"""A part, with the results of its training."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robust_perception.geometry.part import Part
from robust_perception.prediction.relations import Relations
from robust_perception.prediction.statistics import Statistics
from robust_perception.prediction.view_classes import ViewClasses
from robust_perception.prediction.viewpoint_model import ViewpointModel
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.settings import TrainingSettings

WORKING_DIAMETER_PX = 230.0  # A part that would appear larger is detected in a downscaled image.


@dataclass(frozen=True, eq=False)
class Model:
    part: Part
    settings: TrainingSettings
    focal: float  # pixels, of the camera that it was trained for
    viewpoint_model: ViewpointModel
    classes: ViewClasses
    relations: Relations
    statistics: Statistics

    @cached_property
    def mesh(self) -> EdgeMesh:
        return EdgeMesh.from_part(self.part)


def compute_nominal_distance(settings: TrainingSettings) -> float:
    """Return the geometric mean of the distance range, in meters."""
    return float(np.sqrt(settings.distance_min * settings.distance_max))


def compute_working_focal(part: Part, settings: TrainingSettings) -> float:
    """Return the maximum focal length at which the part is detected, in pixels."""
    return WORKING_DIAMETER_PX * compute_nominal_distance(settings) / part.diameter
