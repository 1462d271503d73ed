"""Camps' statistics Θ: the distributions of the matching errors in each view class, validated and rectified."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray
from robust_perception.prediction.distributions import GAUSSIAN, Distribution, convert_to_z_scores, fit_distribution
from robust_perception.prediction.view_classes import ViewClasses
from robust_perception.prediction.view_sampling import ViewMeasurements

ERROR_NAMES = (
    "unmatched features",  # features without a match, and segments that no feature lies on
    "unmatched relations",  # the same for junctions and triples
    "feature offsets",  # weighted mean square, px²
    "junction offsets",  # mean square, px²
    "missed fraction",  # of the feature weight; a missed feature is weighted by its squared detectability
)
UNMATCHED_FEATURES, UNMATCHED_RELATIONS, FEATURE_OFFSETS, JUNCTION_OFFSETS, MISSED_FRACTION = range(5)
COUNT_NAMES = ("segments", "two-arm junctions", "three-arm junctions", "triples")
OUTCOME_NAMES = ("passed as Gaussian", "passed with another distribution", "passed after a split", "failed")
PASSED, REFITTED, SPLIT, FAILED = range(4)
MAX_CLASS_GROWTH_FRACTION = 0.1  # Limits the splits, since detection time is proportional to the class count.
MIN_SPLIT_VIEW_COUNT = 3  # In each half of a split class.


class Statistics(NamedTuple):
    families: Int32Array  # (classes, len(ERROR_NAMES)) indices into distributions.FAMILY_NAMES
    locations: FloatArray  # (classes, len(ERROR_NAMES))
    scales: FloatArray  # (classes, len(ERROR_NAMES))
    count_means: FloatArray  # (classes, len(COUNT_NAMES)) of the isolated part at the nominal distance
    count_covariances: FloatArray  # (classes, len(COUNT_NAMES), len(COUNT_NAMES))
    outcomes: Int32Array  # (classes,) indices into OUTCOME_NAMES

    def describe(self) -> str:
        """List the number of classes with each validation outcome."""
        counts = np.bincount(self.outcomes, minlength=len(OUTCOME_NAMES))
        return ", ".join(f"{count} {outcome}" for count, outcome in zip(counts, OUTCOME_NAMES, strict=True))


class _ClassSplit(NamedTuple):
    representative_view: int  # of the new class
    moved_views: IntArray
    moved_fits: list[Distribution]
    remaining_fits: list[Distribution]


def compute_z_scores(
    statistics: Statistics,
    class_indices: IntArray | Int32Array,
    missed_fractions: FloatArray | Float32Array,
    mean_squared_offsets: FloatArray | Float32Array,
) -> FloatArray:
    """Return the z-scores (n, 2) of both errors (n,) in their view classes. Positive means larger than the median."""
    indices = class_indices[:, None], [MISSED_FRACTION, FEATURE_OFFSETS]
    errors: NDArray[Any] = np.column_stack([missed_fractions, mean_squared_offsets])
    return convert_to_z_scores(
        statistics.families[indices], statistics.locations[indices], statistics.scales[indices], errors
    )


def compute_matching_errors(
    view: ViewMeasurements, detectabilities: FloatArray, min_detectability: float
) -> FloatArray:
    """Return the errors (images, len(ERROR_NAMES)) against the features that reach `min_detectability`."""
    is_selected = detectabilities >= min_detectability
    offsets = view.offsets[:, is_selected]
    weights = view.weights[is_selected]
    is_matched = np.isfinite(offsets)
    segment_ids = np.sort(np.where(is_matched, view.segment_ids[:, is_selected], -1), axis=1)
    matched_segment_counts = (np.diff(segment_ids, axis=1, prepend=-1) > 0).sum(1)
    matched_weights = is_matched @ weights
    missed_weights = ~is_matched @ (weights * detectabilities[is_selected] ** 2)
    return np.column_stack(
        [
            (~is_matched).sum(1) + view.counts[:, 0] - matched_segment_counts,
            view.relations.unmatched_counts,
            np.fmax(offsets**2, 0) @ weights / np.where(matched_weights > 0, matched_weights, np.nan),
            view.relations.mean_squared_offsets,
            missed_weights / (matched_weights + missed_weights + 1e-9),
        ]
    )


def fit_statistics(
    classes: ViewClasses, errors: FloatArray, counts: IntArray, directions: FloatArray, area_fractions: FloatArray
) -> tuple[ViewClasses, Statistics]:
    """Fit Θ to `errors` and `counts`, both (views, images, ...), and split classes that no distribution fits."""
    errors = errors.copy()
    integer_columns = [UNMATCHED_FEATURES, UNMATCHED_RELATIONS]  # Dithered: the tests assume continuous values.
    errors[..., integer_columns] += np.random.default_rng(0).random(errors[..., integer_columns].shape)
    representatives = classes.representative_views.tolist()
    class_indices = classes.class_indices.copy()
    class_fits = [_fit_errors(errors[class_indices == index]) for index in range(len(representatives))]
    outcomes = [_classify_outcome(fits) for fits in class_fits]

    max_class_count = int(len(representatives) * (1 + MAX_CLASS_GROWTH_FRACTION))
    for index in np.argsort([-_get_max_test_ratio(fits) for fits in class_fits], kind="stable"):
        if outcomes[index] != FAILED or len(representatives) >= max_class_count:
            break
        split = _find_split(representatives[index], np.flatnonzero(class_indices == index), errors, directions)
        if split is None:
            continue
        class_fits[index] = split.remaining_fits
        outcomes[index] = SPLIT
        class_indices[split.moved_views] = len(representatives)
        representatives.append(split.representative_view)
        class_fits.append(split.moved_fits)
        outcomes.append(SPLIT)

    class_count = len(representatives)
    class_counts = [counts[class_indices == index].reshape(-1, len(COUNT_NAMES)) for index in range(class_count)]
    quantization_covariance = np.eye(len(COUNT_NAMES)) / 12
    statistics = Statistics(
        families=np.array([[fit.family for fit in fits] for fits in class_fits], np.int32),
        locations=np.array([[fit.location for fit in fits] for fits in class_fits]),
        scales=np.array([[fit.scale for fit in fits] for fits in class_fits]),
        count_means=np.array([samples.mean(0) for samples in class_counts]),
        count_covariances=np.array([np.cov(samples.T) + quantization_covariance for samples in class_counts]),
        outcomes=np.array(outcomes, np.int32),
    )
    return ViewClasses.from_assignment(representatives, class_indices, area_fractions), statistics


def _find_split(representative: int, views: IntArray, errors: FloatArray, directions: FloatArray) -> _ClassSplit | None:
    """Find a second representative among `views`, farthest first, for which both resulting classes pass."""
    cosines = directions[views] @ directions[representative]
    for candidate in views[np.argsort(cosines, kind="stable")]:
        is_moved = directions[views] @ directions[candidate] > cosines + 1e-12
        if min(is_moved.sum(), (~is_moved).sum()) < MIN_SPLIT_VIEW_COUNT:
            continue
        moved_fits = _fit_errors(errors[views[is_moved]])
        remaining_fits = _fit_errors(errors[views[~is_moved]])
        if _get_max_test_ratio(moved_fits + remaining_fits) < 1:
            return _ClassSplit(int(candidate), views[is_moved], moved_fits, remaining_fits)
    return None


def _fit_errors(errors: FloatArray) -> list[Distribution]:
    return [fit_distribution(values[np.isfinite(values)]) for values in errors.reshape(-1, len(ERROR_NAMES)).T]


def _get_max_test_ratio(fits: list[Distribution]) -> float:
    return max(fit.test_ratio for fit in fits)


def _classify_outcome(fits: list[Distribution]) -> int:
    if _get_max_test_ratio(fits) >= 1:
        return FAILED
    return PASSED if all(fit.family == GAUSSIAN for fit in fits) else REFITTED
