"""Validate a model file's arrays. Kernels do no bounds checking, so a corrupt model must be rejected here."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robust_perception.array_types import Float32Array, FloatArray, Int32Array
from robust_perception.prediction.distributions import FAMILY_NAMES
from robust_perception.prediction.relations import (
    DETECTABILITY_COLUMN,
    JUNCTION_COLUMN_COUNT,
    MAX_JUNCTION_COUNT,
    MAX_TRIPLE_COUNT,
)
from robust_perception.prediction.statistics import COUNT_NAMES, ERROR_NAMES, OUTCOME_NAMES
from robust_perception.prediction.viewpoint_model import (
    CUBE_MAP_SIZE,
    DEPTH_TEMPLATE_SIZE,
    DETECTABILITY_ROW,
    FEATURE_ROW_COUNT,
    MAX_FEATURE_COUNT,
    RELIABILITY_ROW,
    WEIGHT_ROW,
    X_ROW,
    Z_ROW,
)

MAX_MAGNITUDE = 1e6  # Default bound on any value: meters, pixels or fractions.
CUBE_MAP_CELL_COUNT = 6 * CUBE_MAP_SIZE**2


class ArraySpec(NamedTuple):
    """A string in `shape` names a dimension whose length all arrays share. As `upper_bound`, it means that length."""

    dtype: str
    shape: tuple[int | str, ...]
    minimum: float = -MAX_MAGNITUDE
    upper_bound: float | str = MAX_MAGNITUDE  # exclusive
    optional: bool = False


ARRAY_SPECS = {
    "part.vertices": ArraySpec("float64", ("vertices", 3)),
    "part.faces": ArraySpec("int32", ("faces", 3), 0, "vertices"),
    "part.colours": ArraySpec("uint8", ("vertices", 3), optional=True),
    "part.centre": ArraySpec("float64", (3,)),
    "part.diameter": ArraySpec("float64", (), 1e-6),
    "part.hull": ArraySpec("float64", ("hull_vertices", 3)),
    "symmetry.rotations": ArraySpec("float64", ("symmetries", 3, 3)),
    "symmetry.axis": ArraySpec("float64", (3,), optional=True),
    "symmetry.near_rotations": ArraySpec("float64", ("near_symmetries", 3, 3)),
    "symmetry.near_shifts": ArraySpec("float64", ("near_symmetries", 3)),
    "symmetry.near_axis": ArraySpec("float64", (3,), optional=True),
    "symmetry.mirror_rotations": ArraySpec("float64", ("reflections", 3, 3)),
    "symmetry.mirror_shifts": ArraySpec("float64", ("reflections", 3)),
    "camera.focal": ArraySpec("float64", (), 1e-3, 1e9),
    "atlas.features": ArraySpec("float32", ("views", FEATURE_ROW_COUNT, MAX_FEATURE_COUNT)),
    "atlas.labels": ArraySpec("int32", ("views", MAX_FEATURE_COUNT), -1, 2**31),
    "atlas.rotations": ArraySpec("float64", ("views", 3, 3)),
    "atlas.reliefs": ArraySpec("uint8", ("views", DEPTH_TEMPLATE_SIZE, DEPTH_TEMPLATE_SIZE)),
    "atlas.views": ArraySpec("int32", (CUBE_MAP_CELL_COUNT,), -1, "views"),
    "atlas.equivalents": ArraySpec("float64", (CUBE_MAP_CELL_COUNT, 3, 3)),
    "atlas.radius": ArraySpec("float64", (), 1e-6),
    "classes.views": ArraySpec("int32", ("classes",), 0, "views"),
    "classes.priors": ArraySpec("float64", ("classes",), 0, 1.001),
    "classes.members": ArraySpec("int32", ("views",), 0, "classes"),
    "relations.junctions": ArraySpec("float32", ("views", MAX_JUNCTION_COUNT, JUNCTION_COLUMN_COUNT)),
    "relations.triples": ArraySpec("int32", ("views", MAX_TRIPLE_COUNT, 2), -1, MAX_JUNCTION_COUNT),
    "relations.strengths": ArraySpec("float32", ("views", MAX_TRIPLE_COUNT, 2), 0),
    "statistics.families": ArraySpec("int32", ("classes", len(ERROR_NAMES)), 0, len(FAMILY_NAMES)),
    "statistics.locations": ArraySpec("float64", ("classes", len(ERROR_NAMES))),
    "statistics.scales": ArraySpec("float64", ("classes", len(ERROR_NAMES)), 1e-6),
    "statistics.count_means": ArraySpec("float64", ("classes", len(COUNT_NAMES)), 0),
    "statistics.count_covariances": ArraySpec("float64", ("classes", len(COUNT_NAMES), len(COUNT_NAMES))),
    "statistics.outcomes": ArraySpec("int32", ("classes",), 0, len(OUTCOME_NAMES)),
}
POSSIBLY_EMPTY_DIMENSIONS = ("near_symmetries", "reflections")


def validate_arrays(arrays: dict[str, NDArray[Any]]) -> None:
    """Raise a ValueError that names the invalid array, unless `arrays` form a consistent model."""
    unknown_names = arrays.keys() - ARRAY_SPECS.keys()
    if unknown_names:
        raise ValueError(f"unexpected arrays: {sorted(unknown_names)!r:.200}")
    dimension_lengths: dict[str, int] = {}
    for name, spec in ARRAY_SPECS.items():
        if name in arrays:
            _validate_layout(name, arrays[name], spec, dimension_lengths)
            _validate_values(name, arrays[name], spec, dimension_lengths)
        elif not spec.optional:
            raise ValueError(f"{name} is missing")
    _validate_sizes(arrays)
    _validate_features(arrays["atlas.features"])
    _validate_relations(arrays["relations.junctions"], arrays["relations.triples"], arrays["relations.strengths"])
    if np.linalg.eigvalsh(arrays["statistics.count_covariances"]).min() <= 0:
        raise ValueError("statistics.count_covariances are not positive definite")


def _validate_layout(name: str, array: NDArray[Any], spec: ArraySpec, dimension_lengths: dict[str, int]) -> None:
    """Check dtype and shape. The first use of a named dimension adds its length to `dimension_lengths`."""
    if array.dtype != spec.dtype:
        raise ValueError(f"{name} has dtype {array.dtype!s:.60}; expected {spec.dtype}")
    if array.ndim != len(spec.shape):
        raise ValueError(f"{name} has shape {array.shape}; expected {spec.shape}")
    expected_shape = tuple(
        dimension_lengths.setdefault(dimension, length) if isinstance(dimension, str) else dimension
        for dimension, length in zip(spec.shape, array.shape, strict=True)
    )
    if array.shape != expected_shape:
        raise ValueError(f"{name} has shape {array.shape}; expected {expected_shape}")
    if array.size == 0 and spec.shape[0] not in POSSIBLY_EMPTY_DIMENSIONS:
        raise ValueError(f"{name} has length 0; expected at least 1")


def _validate_values(name: str, array: NDArray[Any], spec: ArraySpec, dimension_lengths: dict[str, int]) -> None:
    if array.size == 0:
        return
    upper_bound = dimension_lengths[spec.upper_bound] if isinstance(spec.upper_bound, str) else spec.upper_bound
    minimum = float(array.min())
    maximum = float(array.max())
    if not (spec.minimum <= minimum and maximum < upper_bound):  # also rejects NaN
        raise ValueError(
            f"{name} has values from {minimum:g} to {maximum:g}; expected [{spec.minimum:g}, {upper_bound:g})"
        )
    if array.shape[1:] == (3, 3) and spec.dtype == "float64" and not _are_rotations(array):
        raise ValueError(f"{name} are not rotation matrices")
    if name.endswith("axis") and abs(np.linalg.norm(array) - 1) > 1e-6:
        raise ValueError(f"{name} has norm {np.linalg.norm(array):g}; expected 1")


def _validate_sizes(arrays: dict[str, NDArray[Any]]) -> None:
    """Check that the mesh, the hull, the diameter and the features agree with the bounding sphere's radius."""
    radius = float(arrays["atlas.radius"])
    for name, size, min_ratio, max_ratio in (
        ("part.vertices", np.linalg.norm(arrays["part.vertices"], axis=1).max(), 1 - 1e-6, 1 + 1e-6),
        ("atlas.features", np.abs(arrays["atlas.features"][:, X_ROW : Z_ROW + 1]).max(), 0, 1.01),
        ("part.hull", np.linalg.norm(arrays["part.hull"], axis=1).max(), 0.8, 1.01),
        ("part.diameter", float(arrays["part.diameter"]), 0.9, 2.1),
    ):
        if not min_ratio <= size / radius <= max_ratio:
            raise ValueError(f"the size of {name} ({size:g} m) is inconsistent with atlas.radius ({radius:g} m)")


def _validate_features(features: Float32Array) -> None:
    rates = features[:, [DETECTABILITY_ROW, RELIABILITY_ROW]]
    if rates.min() < 0 or rates.max() > 1:
        raise ValueError("atlas.features has a detectability or reliability outside [0, 1]")
    if features[:, WEIGHT_ROW].min() < 0:
        raise ValueError("atlas.features has a negative weight")


def _validate_relations(junctions: Float32Array, triples: Int32Array, triple_statistics: Float32Array) -> None:
    detectabilities = junctions[..., DETECTABILITY_COLUMN]
    if junctions[..., DETECTABILITY_COLUMN:].min() < 0 or detectabilities.max() > 1:
        raise ValueError("relations.junctions has a negative sigma or a detectability outside [0, 1]")
    if (np.diff(detectabilities) > 0).any():
        raise ValueError("relations.junctions is not sorted by descending detectability")
    if (triples.max(axis=(1, 2)) >= (detectabilities > 0).sum(1)).any():
        raise ValueError("relations.triples refers to an unused junction")
    if triple_statistics[..., 0].max() > 1:
        raise ValueError("relations.strengths has a detectability above 1")


def _are_rotations(matrices: FloatArray) -> bool:
    are_orthonormal = np.allclose(matrices @ matrices.swapaxes(1, 2), np.eye(3), atol=1e-4)
    return bool(are_orthonormal and (np.linalg.det(matrices) > 0).all())
