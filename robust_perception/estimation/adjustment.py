"""Linearised least squares, shared by the estimators and the diagnosis.

All functions take whitened observations: independent, and of unit variance. Divide each row by its standard deviation,
or pass correlated rows through `decorrelate`. Source: Förstner, "The Role of Robustness in Computer Vision".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.jit.compilation import kernel, kernel_no_alloc

MIN_REDUNDANCY = 1e-12  # Replaces zero, so that an untestable observation gives large finite values instead of NaN.


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The minimum of |design @ p - observed|² + Σ prior * p², for n observations and u parameters."""

    design: FloatArray  # (n, u)
    prior: FloatArray  # (u,) inverse variance of each parameter about zero; 0 for a free parameter
    parameters: FloatArray  # (u,)
    covariance: FloatArray  # (u, u) for a variance factor of 1
    residuals: FloatArray  # (n,) fitted minus observed
    redundancy_numbers: FloatArray  # (n,) fraction of an observation's error that appears in its own residual

    @cached_property
    def redundancy(self) -> float:
        """n - u, where a parameter with a prior counts for less than one."""
        return float(self.redundancy_numbers.sum())

    @cached_property
    def variance_factor(self) -> float:
        return float(self.residuals @ self.residuals) / self.redundancy

    @property
    def standardised_residuals(self) -> FloatArray:
        """The test statistics z, positive where the observation is too large."""
        return np.asarray(-self.residuals / np.sqrt(self.redundancy_numbers))


def adjust(design: FloatArray, observed: FloatArray, prior: FloatArray | None = None) -> Adjustment:
    """Solve a whitened linear problem. `design` and `prior` together must determine every parameter."""
    design = np.ascontiguousarray(design, float)
    if prior is None:
        prior = np.zeros(design.shape[1])
    return Adjustment(design, prior, *_solve(design.T.copy(), np.ascontiguousarray(observed, float), prior))


@kernel
def _solve(
    columns: FloatArray, observed: FloatArray, prior: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the parameters, their covariance Q, the residuals, and the diagonal of I - A Q Aᵀ."""
    redundancy_numbers = np.full(len(observed), 1.0)
    parameters, covariance, residuals = solve_weighted(columns, observed, redundancy_numbers, prior)
    for j in range(len(columns)):
        for k in range(len(columns)):
            entry = covariance[j, k]
            for i in range(len(observed)):
                redundancy_numbers[i] -= columns[j, i] * entry * columns[k, i]
    for i in range(len(observed)):
        redundancy_numbers[i] = max(redundancy_numbers[i], MIN_REDUNDANCY)
    return parameters, covariance, residuals, redundancy_numbers


@kernel
def solve_weighted(
    columns: FloatArray, observed: FloatArray, weights: FloatArray, prior: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the parameters, the inverse normal matrix and the residuals of weighted least squares.

    `columns` (u, n) is the transposed design, so that the sums over the observations vectorise.
    """
    parameter_count, row_count = columns.shape
    normal_matrix = np.zeros((parameter_count, parameter_count))
    right_side = np.zeros(parameter_count)
    for j in range(parameter_count):
        total = 0.0
        for i in range(row_count):
            total += weights[i] * columns[j, i] * observed[i]
        right_side[j] = total
        for k in range(j + 1):
            total = 0.0
            for i in range(row_count):
                total += weights[i] * columns[j, i] * columns[k, i]
            normal_matrix[j, k] = total
        normal_matrix[j, j] += prior[j]
    invert_in_place(normal_matrix, parameter_count)
    parameters = multiply_vector(normal_matrix, right_side)
    residuals = np.zeros(row_count)
    for i in range(row_count):
        residuals[i] = -observed[i]
    for j in range(parameter_count):
        parameter = parameters[j]
        for i in range(row_count):
            residuals[i] += columns[j, i] * parameter
    return parameters, normal_matrix, residuals


@kernel_no_alloc
def invert_in_place(matrix: FloatArray, size: int) -> None:
    """Invert the leading `size` x `size` block of a positive definite matrix from its lower triangle (Gauss-Jordan)."""
    for j in range(size):
        for k in range(j):
            matrix[k, j] = matrix[j, k]
    for pivot in range(size):
        scale = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for k in range(size):
            matrix[pivot, k] *= scale
        for j in range(size):
            if j != pivot:
                factor = matrix[j, pivot]
                matrix[j, pivot] = 0.0
                for k in range(size):
                    matrix[j, k] -= factor * matrix[pivot, k]


@kernel
def multiply_vector(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Compute matrix @ vector without calling BLAS."""
    product = np.zeros(len(matrix))
    for j in range(len(matrix)):
        for k in range(len(vector)):
            product[j] += matrix[j, k] * vector[k]
    return product


@kernel
def decorrelate(
    rows: FloatArray, independent_sigmas: FloatArray, correlated_sigmas: FloatArray, correlations: FloatArray
) -> FloatArray:
    """Whiten rows whose error is independent_sigma * white noise + correlated_sigma * a unit-variance Markov chain.

    correlations[i] is the chain's correlation between rows i - 1 and i: 0 starts a new group, and 1 throughout a group
    is one common error. The Kalman filter's innovations equal L⁻¹ @ rows, with L the covariance's Cholesky factor.
    """
    row_count, column_count = rows.shape
    whitened = np.zeros((row_count, column_count))
    state = np.zeros(column_count)
    state_variance = 1.0
    for i in range(row_count):
        correlation = correlations[i]
        sigma = correlated_sigmas[i]
        state_variance = correlation * correlation * (state_variance - 1) + 1
        innovation_variance = sigma * sigma * state_variance + independent_sigmas[i] ** 2
        gain = sigma * state_variance / innovation_variance
        scale = 1 / np.sqrt(innovation_variance)
        for k in range(column_count):
            innovation = rows[i, k] - sigma * correlation * state[k]
            whitened[i, k] = innovation * scale
            state[k] = correlation * state[k] + gain * innovation
        state_variance *= 1 - gain * sigma
    return whitened
