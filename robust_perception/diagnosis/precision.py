"""Determinability: the effect of random errors (the first row of Förstner's table)."""

import numpy as np
from scipy import special

from robust_perception.array_types import FloatArray
from robust_perception.estimation.adjustment import invert_in_place
from robust_perception.jit.compilation import kernel

SQUARING_COUNT = 12  # The 4096th power separates eigenvalues that differ by 0.2%. Closer ones are interchangeable.


def compute_variance_p_value(variance_factor: float, redundancy: float) -> float:
    """The F-test, F(r, ∞): the probability of so large a variance factor if the model and the sigmas hold."""
    return float(special.chdtrc(redundancy, redundancy * variance_factor))


def compute_correlations(covariance: FloatArray) -> FloatArray:
    """Separability: two parameters whose correlation is near ±1 cannot be distinguished."""
    sigmas = np.sqrt(covariance.diagonal())
    return np.asarray(covariance / np.outer(sigmas, sigmas))


def compare_with_criterion(covariance: FloatArray, criterion: FloatArray) -> tuple[float, FloatArray]:
    """Return the largest ratio of a standard deviation to the criterion matrix's, and the one-sigma error that has it.

    The confidence region lies inside the criterion's if the ratio is at most 1.
    """
    ratios, errors = compare_each_with_criterion(np.array([covariance], float), np.array(criterion, float, order="C"))
    return float(ratios[0]), errors[0]


@kernel
def compare_each_with_criterion(covariances: FloatArray, criterion: FloatArray) -> tuple[FloatArray, FloatArray]:
    """`compare_with_criterion` for each C of `covariances` (g, n, n). Returns the ratios (g,) and the errors (g, n).

    A high power of C H⁻¹ maps every vector to the dominant eigenvector e, whose eigenvalue is the squared ratio.
    """
    size = len(criterion)
    information = criterion.copy()
    invert_in_place(information, size)
    ratios = np.zeros(len(covariances))
    errors = np.zeros((len(covariances), size))
    for index in range(len(covariances)):
        quotient = _multiply_matrices(covariances[index], information, 1.0)
        if not _compute_trace(quotient) > 0:
            continue
        power = quotient
        for _ in range(SQUARING_COUNT):
            power = _multiply_matrices(power, power, 1 / _compute_trace(power) ** 2)
        squared_ratio = abs(_compute_trace(_multiply_matrices(quotient, power, 1 / _compute_trace(power))))
        column = 0
        for j in range(size):
            if power[j, j] > power[column, column]:
                column = j
        squared_norm = 0.0
        for j in range(size):
            for k in range(size):
                squared_norm += power[j, column] * information[j, k] * power[k, column]
        ratios[index] = np.sqrt(squared_ratio)
        for j in range(size):
            errors[index, j] = power[j, column] * np.sqrt(squared_ratio / squared_norm)
    return ratios, errors


@kernel
def _multiply_matrices(first: FloatArray, second: FloatArray, factor: float) -> FloatArray:
    """Compute factor * first @ second for square matrices, without calling BLAS."""
    product = np.zeros((len(first), len(first)))
    for i in range(len(first)):
        for j in range(len(first)):
            total = 0.0
            for k in range(len(first)):
                total += first[i, k] * second[k, j]
            product[i, j] = factor * total
    return product


@kernel
def _compute_trace(matrix: FloatArray) -> float:
    trace = 0.0
    for i in range(len(matrix)):
        trace += matrix[i, i]
    return trace
