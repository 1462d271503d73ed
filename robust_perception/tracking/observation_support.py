"""Which of a part's observations agree with its pose, and the test that none of them has been lost."""

from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import IntArray
from robust_perception.estimation.edge_residuals import EdgeResiduals
from robust_perception.estimation.refinement import RefinementResult

MIN_INLIER_WEIGHT = 0.5
MIN_EDGE_SAMPLE_COUNT = 3  # One or two strips fail by chance.
MIN_SUPPORTED_EDGE_FRACTION = 0.8  # Of an edge's samples, which are inliers.
MAX_LOST_EDGE_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class ObservationSupport:
    sample_counts: IntArray  # inside the image, by edge label
    inlier_counts: IntArray  # by edge label
    depth_inlier_count: int  # patches

    @classmethod
    def from_refinement(cls, refinement: RefinementResult) -> "ObservationSupport":
        fit, *depth_fits = refinement.block_fits
        assert isinstance(fit.block, EdgeResiduals)
        labels = fit.block.samples.labels
        sample_counts = np.bincount(labels[fit.block.measurements.is_inside])
        inlier_labels = labels[fit.block.sample_indices[fit.weights > MIN_INLIER_WEIGHT]]
        depth_inlier_count = sum(int(np.count_nonzero(each.weights > MIN_INLIER_WEIGHT)) for each in depth_fits)
        return cls(sample_counts, np.bincount(inlier_labels, minlength=len(sample_counts)), depth_inlier_count)

    @property
    def inlier_fraction(self) -> float:
        return float(self.inlier_counts.sum() / self.sample_counts.sum())

    def has_lost_edge(self, reference: "ObservationSupport") -> bool:
        """Whether an edge that `reference` clearly shows is still expected, but no longer found."""
        size = min(len(self.sample_counts), len(reference.sample_counts))
        counts, reference_counts = self.sample_counts[:size], reference.sample_counts[:size]
        is_testable = np.minimum(counts, reference_counts) >= MIN_EDGE_SAMPLE_COUNT
        was_supported = reference.inlier_counts[:size] >= MIN_SUPPORTED_EDGE_FRACTION * reference_counts
        is_unsupported = self.inlier_counts[:size] <= MAX_LOST_EDGE_FRACTION * counts
        return bool((is_testable & was_supported & is_unsupported).any())
