"""The features and depth templates of all sampled views, in the layout that the detection kernels read."""

from typing import NamedTuple

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, UInt8Array
from robust_perception.jit.compilation import kernel

MAX_FEATURE_COUNT = 192  # Per view: about one for every 8 pixels of edge.
CUBE_MAP_SIZE = 48  # Cells along one side of a face of the cube map of view directions.
DEPTH_TEMPLATE_SIZE = 80  # Cells along one side of a depth template, which spans the bounding sphere.
EDGE_EXPECTED_BIT = 1  # Set in a depth template cell where an edge may be detected.
DEPTH_STEP_COUNT = 126  # Depth levels across the bounding sphere, stored in the cell's upper 7 bits.

# The rows of a view's features. A feature is a short section of one of the part's edges.
X_ROW, Y_ROW, Z_ROW = 0, 1, 2  # meters, in the centered part's frame
# The unit tangent. If it projects to (u, v), the image normal (-v, u) points away from an occluding surface.
TANGENT_X_ROW, TANGENT_Y_ROW, TANGENT_Z_ROW = 3, 4, 5
DETECTABILITY_ROW = 6  # Camps' D: the probability that the edge detector finds the feature
RELIABILITY_ROW = 7  # Camps' R: the probability that an edge within its gate is the correct one
SIGMA_ROW = 8  # pixels: RMS offset of the detected edge from the projected one
WEIGHT_ROW = 9  # equivalent number of independent observations; small on a long straight edge
SILHOUETTE_ROW = 10  # 1 if it borders on the background
FEATURE_ROW_COUNT = 11


class ViewpointModel(NamedTuple):
    """Each view's features are in matching order, so that every prefix is a well-distributed subset."""

    features: Float32Array  # (views, FEATURE_ROW_COUNT, MAX_FEATURE_COUNT)
    edge_ids: Int32Array  # (views, MAX_FEATURE_COUNT) each feature's crease or limb; -1 in unused columns
    rotations: FloatArray  # (views, 3, 3) view_from_part
    depth_templates: UInt8Array  # (views, size, size) 0 outside the part, else 2 * depth step + EDGE_EXPECTED_BIT
    view_lookup: Int32Array  # (6 * CUBE_MAP_SIZE**2,) the view for each direction; -1 outside the viewing region
    symmetry_lookup: FloatArray  # (6 * CUBE_MAP_SIZE**2, 3, 3) the symmetry that maps that view to the direction
    radius: float  # meters, of the bounding sphere


@kernel
def canonicalize_pose_in_place(viewpoint_model: ViewpointModel, pose: FloatArray) -> int:
    """Return the view index for `pose` (3, 4), a camera_from_part transform, or -1 if it has none.

    Overwrites `pose` with its symmetric equivalent whose view direction is nearest to that view.
    """
    x = pose[0, 0] * pose[0, 3] + pose[1, 0] * pose[1, 3] + pose[2, 0] * pose[2, 3]
    y = pose[0, 1] * pose[0, 3] + pose[1, 1] * pose[1, 3] + pose[2, 1] * pose[2, 3]
    z = pose[0, 2] * pose[0, 3] + pose[1, 2] * pose[1, 3] + pose[2, 2] * pose[2, 3]
    if not (pose[2, 3] > viewpoint_model.radius and 1e-9 < abs(x) + abs(y) + abs(z) < 1e9):  # also rejects NaN
        return -1
    axis = 0 if abs(x) >= max(abs(y), abs(z)) else 1 if abs(y) >= abs(z) else 2
    major, first, second = (x, y, z) if axis == 0 else (y, z, x) if axis == 1 else (z, x, y)
    scale = 0.4999 * CUBE_MAP_SIZE / abs(major)
    face = 2 * axis + (major > 0)
    cell_row = int(first * scale + CUBE_MAP_SIZE / 2)
    cell_column = int(second * scale + CUBE_MAP_SIZE / 2)
    cell = (face * CUBE_MAP_SIZE + cell_row) * CUBE_MAP_SIZE + cell_column
    symmetries = viewpoint_model.symmetry_lookup
    for row in range(3):
        a, b, c = pose[row, 0], pose[row, 1], pose[row, 2]
        for column in range(3):
            pose[row, column] = (
                a * symmetries[cell, 0, column] + b * symmetries[cell, 1, column] + c * symmetries[cell, 2, column]
            )
    return viewpoint_model.view_lookup[cell]  # type: ignore[no-any-return]
