"""The verifier features of a pose hypothesis, and the table that gives access to them by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from robust_perception.array_types import BoolArray, FloatArray, IntArray


class Feature(IntEnum):
    """The column of each verifier feature. Kernels index with `.value`; other code uses the lower-case names.

    A weight is a sum over the view's edge features, in independent observations. A length is in units of 100 px, with
    each segment weighted by its cubed salience.
    """

    # Model edges searched in the image (edge_features), and image edges on the model (context_features).
    STRICT_LOG_ODDS = 0  # Against clutter, if the part matches its CAD model and the camera its calibration.
    TOLERANT_LOG_ODDS = 1  # Against clutter, if edges may be displaced by about 1 px.
    WEAKEST_DIRECTION_LOG_ODDS = 2  # From the edge normals in the image direction with the least support.
    OUTLINE_MATCHED_WEIGHT = 3
    OUTLINE_MISSED_WEIGHT = 4
    INNER_MATCHED_WEIGHT = 5
    INNER_MISSED_WEIGHT = 6
    MISSING_EDGE_WEIGHT = 7  # Of entire model edges that are expected but absent, weighted by detectability.
    OVERRUN_LENGTH = 8  # By which matched segments continue where the model has no edge.
    CROSSING_LENGTH = 9  # Of unmatched segments on edge-free faces that cross the outline, as an occluder's would.
    ENCLOSED_LENGTH = 10  # The same for segments inside the outline, as of a hole that the model lacks.
    ADJACENT_LENGTH = 11  # Of unmatched segments near expected edges.
    MATCHED_SEGMENT_COUNT = 12
    OCCLUDED_FEATURE_FRACTION = 13  # Of the weight, behind other instances or behind the measured depth.
    SHARED_FEATURE_FRACTION = 14  # Of the weight, on edgels of higher-ranked instances.
    INTERPENETRATION_FRACTION = 15  # Of the projected area, at the depth of a higher-ranked instance.
    MEAN_SQUARED_OFFSET = 16  # Of the matched edge features, in px².
    MEAN_CANDIDATE_COUNT = 17  # Of image edges on a matched feature's search line.
    OCCLUDED_FRACTION = 18  # Of the projected area, behind other instances or the measured depth, or outside the image.
    WEAK_STEP_WEIGHT = 19  # Of missed features at which the image has an intensity step.
    NO_STEP_WEIGHT = 20  # Of missed features at which it has none.
    MEAN_LOG_STRENGTH = 21  # Of the matched edgels.
    SALIENT_WEIGHT = 22  # Of matched features on strong or long segments.
    LONG_SEGMENT_WEIGHT = 23  # Of matched features on segments that are longer than the part.
    MISSED_FRACTION = 24  # Of the sum of matched and missed weight.

    # Junctions and triples (relation_features). These weights are sums of detectabilities; relations outside the image
    # count as neither matched nor missed.
    MATCHED_JUNCTION_WEIGHT = 25  # Inside the Mahalanobis gate, with at least two arms in the expected directions.
    MISSED_JUNCTION_WEIGHT = 26
    THREE_ARM_JUNCTION_WEIGHT = 27
    MATCHED_TRIPLE_WEIGHT = 28
    MISSED_TRIPLE_WEIGHT = 29
    JUNCTION_MEAN_SQUARED_DISTANCE = 30  # Mahalanobis, over the matched junctions.

    # Against the statistics of the view class, and the colour model (model_matcher).
    MISSED_FRACTION_Z_SCORE = 31
    OFFSET_Z_SCORE = 32
    COLOR_CONTRAST = 33  # From 0 to 1: the colour likelihood on the part minus that of its surroundings.
    COLOR_MISMATCH = 34  # From 0 to 1, where the part's pixels lack the colours of its scanned mesh.

    # Against the alternatives (instance_rescoring).
    MIRROR_LOG_ODDS_MARGIN = 35  # By which the part's mirror image fits better.

    # The depth image against the depth templates (template_depth_features). All are 0 without depth.
    HAS_DEPTH = 36
    DEPTH_VALID_FRACTION = 37
    DEPTH_OCCLUDED_FRACTION = 38
    DEPTH_OFFSET_PERCENT = 39  # The logarithm of the dominant ratio of measured to predicted depth.
    DEPTH_ABSOLUTE_OFFSET_PERCENT = 40
    DEPTH_NOISE_PERCENT = 41  # Of the diameter.
    # Fractions of the samples whose measured depth is in front of the surface, on it, or behind it, in that order.
    # CENTERED is after removing the dominant ratio. OUTLINE is outside the silhouette, against the rim's depth.
    DEPTH_TIGHT_FRONT = 42
    DEPTH_TIGHT_AGREEING = 43
    DEPTH_TIGHT_BEHIND = 44
    DEPTH_LOOSE_FRONT = 45
    DEPTH_LOOSE_AGREEING = 46
    DEPTH_LOOSE_BEHIND = 47
    DEPTH_CENTERED_TIGHT_FRONT = 48
    DEPTH_CENTERED_TIGHT_AGREEING = 49
    DEPTH_CENTERED_TIGHT_BEHIND = 50
    DEPTH_CENTERED_LOOSE_FRONT = 51
    DEPTH_CENTERED_LOOSE_AGREEING = 52
    DEPTH_CENTERED_LOOSE_BEHIND = 53
    DEPTH_OUTLINE_FRONT = 54
    DEPTH_OUTLINE_LEVEL = 55
    DEPTH_OUTLINE_BEHIND = 56


FEATURE_NAMES = tuple(feature.name.lower() for feature in Feature)
TEMPLATE_DEPTH_FEATURE_NAMES = FEATURE_NAMES[Feature.HAS_DEPTH :]
FEATURE_COUNT = len(FEATURE_NAMES)
_COLUMN_BY_NAME = {feature.name.lower(): feature.value for feature in Feature}

RowSelection = int | slice | IntArray | BoolArray


@dataclass(frozen=True, eq=False)
class FeatureTable:
    """The verifier features of n hypotheses, or of a single one. `table[name]` is a column: (n,), or 0-dimensional."""

    values: FloatArray  # (n, FEATURE_COUNT), or (FEATURE_COUNT,) for a single row

    @classmethod
    def zeros(cls, *row_shape: int) -> "FeatureTable":
        return cls(np.zeros((*row_shape, FEATURE_COUNT)))

    @classmethod
    def concatenate(cls, tables: Sequence["FeatureTable"]) -> "FeatureTable":
        return cls(np.concatenate([table.values for table in tables]))

    def __getitem__(self, name: str) -> FloatArray:
        return self.values[..., _COLUMN_BY_NAME[name]]

    def __setitem__(self, name: str, column: ArrayLike) -> None:
        self.values[..., _COLUMN_BY_NAME[name]] = column

    def get_columns(self, names: Sequence[str]) -> FloatArray:
        """Return a copy of the named columns, with shape (..., len(names))."""
        return self.values.take([_COLUMN_BY_NAME[name] for name in names], axis=-1)

    def select_rows(self, rows: RowSelection) -> "FeatureTable":
        """Index the rows as NumPy does: an integer gives a single-row table that shares this table's memory."""
        return FeatureTable(self.values[rows])

    def copy(self) -> "FeatureTable":
        return FeatureTable(self.values.copy())
