"""A prior on unobserved space: its surface rises with the distance from the nearest observed pixel."""

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.jit.compilation import kernel

# The chamfer metric: steps of 3 along an axis and 4 along a diagonal approximate 3 times the Euclidean distance.
AXIAL_STEP, DIAGONAL_STEP = 3, 4
INDEX_BITS = 32  # A key is distance << INDEX_BITS | source index, so that one minimum propagates both.
NO_SOURCE_KEY = 1 << 60


def extrapolate_depth(depth: Float32Array, distances_px: FloatArray, rises: FloatArray) -> Float32Array:
    """Replace each infinite pixel by the nearest finite one, less a rise in metres; by 0 if no pixel is finite.

    The rise is interpolated linearly between the knots (`distances_px`, `rises`), and constant beyond them.
    """
    table_distances = np.arange(int(AXIAL_STEP * distances_px[-1]) + 2) / AXIAL_STEP
    return _extrapolate_depth(depth, np.interp(table_distances, distances_px, rises).astype(np.float32))


@kernel
def _extrapolate_depth(depth: Float32Array, rise_table: Float32Array) -> Float32Array:
    height, width = depth.shape
    stride = width + 2
    keys = np.full((height + 2) * stride, NO_SOURCE_KEY)
    axial_step = AXIAL_STEP << INDEX_BITS
    diagonal_step = DIAGONAL_STEP << INDEX_BITS
    for y in range(height):
        for x in range(width):
            if depth[y, x] < np.inf:
                keys[(y + 1) * stride + x + 1] = y * width + x
    for step in (1, -1):
        for row in range(height):
            index = (row + 1) * stride + 1 if step > 0 else (height - row) * stride + width
            key = NO_SOURCE_KEY
            for _ in range(width):
                above = index - step * stride
                diagonal_key = min(keys[np.uint64(above - 1)], keys[np.uint64(above + 1)]) + diagonal_step
                other_key = min(keys[np.uint64(index)], keys[np.uint64(above)] + axial_step, diagonal_key)
                key = min(key + axial_step, other_key)
                keys[np.uint64(index)] = key
                index += step
    sources = depth.ravel()
    result = np.zeros(depth.shape, np.float32)
    for y in range(height):
        for x in range(width):
            key = keys[(y + 1) * stride + x + 1]
            if key < NO_SOURCE_KEY:
                rise = rise_table[min(key >> INDEX_BITS, len(rise_table) - 1)]
                result[y, x] = sources[key & ((1 << INDEX_BITS) - 1)] - rise
    return result
