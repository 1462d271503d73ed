"""Builds bounding volume hierarchies with skip links, by the binned surface area heuristic."""

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.jit.compilation import kernel
from robust_perception.simulation.path_tracing.records import NODE_DTYPE, RecordArray

MAX_LEAF_SIZE = 3
BIN_COUNT = 12
BOX_MARGIN_M = 1e-6


def build_bvh(lows: FloatArray, highs: FloatArray) -> tuple[RecordArray, IntArray]:
    """The nodes over the boxes `lows`, `highs` (n, 3), and the order in which the leaves index those boxes."""
    nodes = np.zeros(2 * len(lows), NODE_DTYPE)
    nodes["skip"] = -1
    order = np.arange(len(lows))
    boxes = np.hstack([BOX_MARGIN_M - lows, highs + BOX_MARGIN_M])
    ranges = np.zeros((len(nodes), 2), np.int64)
    ranges[0, 1] = len(lows)
    node_count = _build_nodes(boxes, order, ranges, nodes, np.empty((BIN_COUNT + 1, 7)), np.empty(BIN_COUNT))
    return nodes[:node_count], order


@kernel
def _build_nodes(
    boxes: FloatArray, order: IntArray, ranges: IntArray, nodes: RecordArray, bins: FloatArray, costs: FloatArray
) -> int:
    """Split breadth first. A row of `boxes` is (-low, high), so that a union is an elementwise maximum."""
    node_count = 1
    index = 0
    while index < node_count:
        node = nodes[index]
        start = ranges[index, 0]
        stop = ranges[index, 1]
        bounds = bins[BIN_COUNT]
        _clear_box(bounds)
        for position in range(start, stop):
            _extend_box(bounds, boxes[order[position]], 1.0)
        for axis in range(3):
            node.low[axis] = -bounds[axis]
            node.high[axis] = bounds[3 + axis]
        index += 1
        if stop - start <= MAX_LEAF_SIZE:
            node.first = start
            node.size = stop - start
            continue
        axis, left_count = _partition_boxes(boxes, order[start:stop], bins, costs)
        node.first = node_count
        node.axis = axis
        ranges[node_count, 0] = start
        ranges[node_count, 1] = ranges[node_count + 1, 0] = start + left_count
        ranges[node_count + 1, 1] = stop
        for octant in range(8):
            is_reversed = (octant >> axis) & 1
            far = node_count + 1 - is_reversed
            nodes[node_count + is_reversed].skip[octant] = far
            nodes[far].skip[octant] = node.skip[octant]
        node_count += 2
    return node_count


@kernel
def _clear_box(box: FloatArray) -> None:
    """Reset a row of (-low, high, primitive count)."""
    for column in range(6):
        box[column] = -1e30
    box[6] = 0.0


@kernel
def _extend_box(box: FloatArray, other: FloatArray, count: float) -> float:
    """Add `count` primitives with the bounds `other`, and return the box's cost: its area times its count."""
    for column in range(6):
        box[column] = max(box[column], other[column])
    box[6] += count
    x, y, z = box[0] + box[3], box[1] + box[4], box[2] + box[5]
    return float(box[6] * (x * y + y * z + z * x)) if box[6] else 1e30


@kernel
def _partition_boxes(boxes: FloatArray, indices: IntArray, bins: FloatArray, costs: FloatArray) -> tuple[int, int]:
    """Reorder `indices` about the cheapest plane. Returns its axis and the number of boxes below it."""
    best_cost, best_axis, best_plane = 1e29, 0, -1e30
    union = bins[BIN_COUNT]
    for axis in range(3):
        low, high = 1e30, -1e30
        for index in indices:
            low = min(low, boxes[index, 3 + axis] - boxes[index, axis])
            high = max(high, boxes[index, 3 + axis] - boxes[index, axis])
        width = (high - low) / BIN_COUNT * 1.0001 + 1e-12
        for bin_index in range(BIN_COUNT + 1):
            _clear_box(bins[bin_index])
        for index in indices:
            _extend_box(bins[int((boxes[index, 3 + axis] - boxes[index, axis] - low) / width)], boxes[index], 1.0)
        for bin_index in range(BIN_COUNT):
            costs[bin_index] = _extend_box(union, bins[bin_index], bins[bin_index, 6])
        _clear_box(union)
        for bin_index in range(BIN_COUNT - 1, 0, -1):
            cost = costs[bin_index - 1] + _extend_box(union, bins[bin_index], bins[bin_index, 6])
            if cost < best_cost:
                best_cost, best_axis, best_plane = cost, axis, low + bin_index * width
    left_count = 0
    for position in range(len(indices)):
        index = indices[position]
        if boxes[index, 3 + best_axis] - boxes[index, best_axis] < best_plane:
            indices[position] = indices[left_count]
            indices[left_count] = index
            left_count += 1
    return best_axis, left_count if 0 < left_count < len(indices) else len(indices) // 2
