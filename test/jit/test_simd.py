import numba
import numpy as np
import pytest

from robust_perception.jit import simd
from robust_perception.jit.byte_vectors import (
    BYTE_VECTOR_WIDTH,
    count_bits,
    find_highest_bit,
    find_lowest_bit,
    make_max_sum_update,
    match_byte_range,
)
from robust_perception.jit.simd import SIMD_WIDTH


@numba.njit
def evaluate_operations(inputs, float_outputs, integer_outputs):
    a = simd.load(inputs, 1)
    b = simd.load(inputs, 1 + SIMD_WIDTH)
    magnitude = simd.absolute(a)
    results = (
        *(a + b, 2 - a, a * 3.5, a / b, a < b, a > 0),
        *(simd.broadcast(7), magnitude, simd.sqrt(magnitude), simd.floor(a)),
        *(simd.minimum(a, b), simd.maximum(a, 1), simd.where(a < b, a, 9), simd.log(magnitude)),
    )
    for row in range(len(results)):
        simd.store(float_outputs, row * SIMD_WIDTH, results[row])
    simd.store(integer_outputs, 0, a)
    indices = (simd.find_first_nonzero(a > b), simd.find_first_nonzero(simd.broadcast(0)))
    return simd.reduce_sum(a), simd.reduce_max(a), indices


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_float_operations_match_numpy(scale):
    inputs = np.random.default_rng(0).normal(0, scale, 2 * SIMD_WIDTH + 1).astype(np.float32)
    float_outputs = np.zeros((14, SIMD_WIDTH), np.float32)
    integer_outputs = np.zeros(SIMD_WIDTH, np.int32)
    lane_sum, lane_max, indices = evaluate_operations(inputs, float_outputs, integer_outputs)
    a, b = inputs[1:].reshape(2, SIMD_WIDTH)
    expected = [a + b, 2 - a, a * 3.5, a / b, a < b, a > 0, np.full(SIMD_WIDTH, 7), abs(a), abs(a) ** 0.5, np.floor(a)]
    expected += [np.minimum(a, b), np.maximum(a, 1), np.where(a < b, a, 9)]
    np.testing.assert_allclose(float_outputs[:-1], expected, rtol=1e-5)
    np.testing.assert_allclose(float_outputs[-1], np.log(abs(a)), atol=0.01)
    assert list(integer_outputs) == list(a.astype(np.int32))
    assert lane_sum == pytest.approx(a.sum(), abs=1e-5 * scale)
    assert lane_max == a.max()
    assert indices == (np.argmax(a > b), SIMD_WIDTH - 1)


def test_bit_operations_match_python():
    scan_bits = numba.njit(lambda mask: (find_lowest_bit(mask), find_highest_bit(mask), count_bits(mask)))
    for mask in [1, 2**62, *np.random.default_rng(0).integers(1, 2**62, 50).tolist()]:
        assert scan_bits(mask) == ((mask & -mask).bit_length() - 1, mask.bit_length() - 1, mask.bit_count())


def test_byte_range_wraps_modulo_256_and_excludes_zero():
    compute_mask = numba.njit(lambda data, index, low, span: match_byte_range(data, index, low, span))
    data = np.random.default_rng(1).integers(0, 256, 80).astype(np.uint8)
    data[::5] = 0
    for index, low, span in [(0, 10, 100), (7, -30, 60), (48, 230, 70), (3, 0, 255)]:
        window = data[index : index + 32].astype(int)
        is_match = ((window - low) % 256 <= span) & (window != 0)
        assert compute_mask(data, index, low, span) == sum(1 << int(bit) for bit in np.flatnonzero(is_match))


def test_max_sum_update_stores_maximum_and_argmax():
    update_max_sum = make_max_sum_update(5)

    @numba.njit
    def update_from_row(data, offsets, row, max_sums, argmax_rows):
        update_max_sum(data, 50, offsets, row, max_sums, argmax_rows, 3)

    rng = np.random.default_rng(2)
    data = rng.integers(0, 8, 400).astype(np.uint8)
    offsets = rng.integers(-50, 200, (300, 5)).astype(np.int32)
    max_sums = np.zeros(BYTE_VECTOR_WIDTH + 6, np.uint8)
    argmax_rows = np.zeros(BYTE_VECTOR_WIDTH + 6, np.uint16)
    for row in range(len(offsets)):
        update_from_row(data, offsets, row, max_sums, argmax_rows)
    sums = data[50 + offsets[:, :, None] + np.arange(BYTE_VECTOR_WIDTH)].sum(1)
    assert list(max_sums) == [0, 0, 0, *sums.max(0), 0, 0, 0]
    assert list(argmax_rows[3:-3]) == list(sums.argmax(0))
