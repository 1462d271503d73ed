"""Sequential placement of rigid bodies in a bin, by minimising their height over a height map."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import Float32Array, FloatArray, Int32Array
from robust_perception.geometry.mesh import compute_face_areas
from robust_perception.geometry.pose import Pose, rotate_in_place
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.raster import rasterize_triangles
from robust_perception.rendering.surface import RenderMesh

GRID_SIZE_CELLS = 320  # Along the bin's longer side.
SURFACE_POINT_COUNT = 700  # Contact points of a body, in addition to its convex hull's vertices.
STEP_COUNT = 900  # Random search steps per drop.
STEP_SIGMA_RANGE_RAD = (0.25, 0.002)  # At the first and the last step.
FRICTION_COEFFICIENT = 0.25  # A horizontal step must lower the body by this fraction of its length.
MIN_ROLLING_DESCENT = 0.03  # Of a resting body's radius. A smaller descent is within the search's noise.
WALL_HEIGHT_M = 1e3  # Value of the height map's border cells.


@dataclass(frozen=True, eq=False)
class RigidBody:
    """A part's mesh and collision geometry, in the centered part frame."""

    mesh: RenderMesh
    contact_points: FloatArray  # (n, 3) metres
    radius: float  # Of the bounding sphere about the origin, in metres.

    @classmethod
    def from_mesh(cls, mesh: RenderMesh, hull_vertices: FloatArray) -> "RigidBody":
        surface_points = _sample_surface_points(mesh.vertices, mesh.faces, SURFACE_POINT_COUNT)
        radius = float(np.linalg.norm(mesh.vertices, axis=1).max())
        return cls(mesh, np.vstack([hull_vertices, surface_points]), radius)


def _sample_surface_points(vertices: FloatArray, faces: Int32Array, count: int) -> FloatArray:
    """Sample (count, 3) points uniformly by area, with a fixed seed."""
    rng = np.random.default_rng(0)
    face_areas = compute_face_areas(vertices, faces)
    triangles = vertices[faces[rng.choice(len(faces), count, p=face_areas / face_areas.sum())]]
    return np.asarray(np.einsum("nk,nkj->nj", rng.dirichlet(np.ones(3), count), triangles))


class HeightMap:
    """The contents of a bin with inner `floor_size` (x, y) in metres. The origin is the floor's center; z is up."""

    def __init__(self, floor_size: FloatArray) -> None:
        self._floor_size = floor_size
        self._cell_size = float(floor_size.max()) / GRID_SIZE_CELLS
        column_count, row_count = (floor_size / self._cell_size).astype(int)
        floor = np.zeros((row_count - 2, column_count - 2), np.float32)
        self._heights = np.pad(floor, 1, constant_values=WALL_HEIGHT_M)
        self._origin_cell = np.array([column_count - 1, row_count - 1]) / 2

    def drop_body(self, body: RigidBody, rng: np.random.Generator) -> Pose:
        """Return a collision-free bin_from_part at a local minimum of the body's height, from a random start."""
        rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
        max_offset = np.maximum(self._floor_size / 2 - body.radius - 2 * self._cell_size, 0)
        position = np.append(rng.uniform(-1, 1, 2) * max_offset, 0)
        return self._roll_body(body, rotation, position, rng)

    def settle_body(self, body: RigidBody, bin_from_part: Pose, rng: np.random.Generator) -> Pose:
        """Return the pose in which a body comes to rest from `bin_from_part`. It keeps its pose if that is stable."""
        lowered = self._lower_body(body, bin_from_part.rotation, bin_from_part.translation)
        rolled = self._roll_body(body, lowered.rotation.copy(), lowered.translation.copy(), rng)
        is_unstable = rolled.translation[2] < lowered.translation[2] - MIN_ROLLING_DESCENT * body.radius
        return rolled if is_unstable else lowered

    def add_body(self, body: RigidBody, bin_from_part: Pose) -> None:
        body_heights = self._rasterize_heights(bin_from_part.apply(body.mesh.vertices), body.mesh.faces)
        self._heights = np.maximum(self._heights, body_heights)

    def _roll_body(self, body: RigidBody, rotation: FloatArray, position: FloatArray, rng: np.random.Generator) -> Pose:
        """Search for a local minimum of the body's height. Modifies `rotation` and `position`."""
        steps = rng.normal(size=(STEP_COUNT, 4)) * np.geomspace(*STEP_SIGMA_RANGE_RAD, STEP_COUNT)[:, None]
        steps[:, 2:] *= body.radius * rng.integers(2, size=(STEP_COUNT, 1))
        dilated_heights = np.asarray(cv2.dilate(self._heights, np.ones((5, 5), np.uint8)), np.float32)
        _minimize_height(
            body.contact_points, dilated_heights, self._cell_size, self._origin_cell, steps, rotation, position
        )
        return self._lower_body(body, rotation, position)

    def _lower_body(self, body: RigidBody, rotation: FloatArray, position: FloatArray) -> Pose:
        """Return the pose at the x and y of `position` in which the body touches the contents from above."""
        position = np.append(position[:2], 0.0)
        vertices = body.mesh.vertices @ rotation.T + position
        underside = -self._rasterize_heights(vertices * [1, 1, -1], body.mesh.faces[:, ::-1])
        penetration = np.where(self._heights < WALL_HEIGHT_M, self._heights, 0) - underside
        position[2] = max(float(penetration.max()), -vertices[:, 2].min())
        return Pose(rotation, position)

    def _rasterize_heights(self, vertices: FloatArray, faces: Int32Array) -> Float32Array:
        """Return the mesh's maximum z in each cell's 3 x 3 neighbourhood, or -inf where it has none."""
        z_offset = vertices[:, 2].min() - self._cell_size
        projected = np.column_stack([vertices[:, :2] / self._cell_size + self._origin_cell, vertices[:, 2] - z_offset])
        z_buffer = np.zeros_like(self._heights)
        rasterize_triangles(
            projected, np.ascontiguousarray(faces[:, ::-1]), z_buffer, np.empty(z_buffer.shape, np.int32)
        )
        heights = cv2.dilate(z_buffer, np.ones((3, 3), np.uint8))
        return np.where(heights > 0, heights + z_offset, -np.inf).astype(np.float32)


@kernel
def _minimize_height(
    contact_points: FloatArray,
    heights: Float32Array,
    cell_size: float,
    origin_cell: FloatArray,
    steps: FloatArray,
    rotation: FloatArray,
    position: FloatArray,
) -> None:
    """Apply each of `steps` that lowers the body's center by more than the friction threshold.

    A step is (rotation about x, rotation about y, translation x, translation y), in radians and metres.
    Updates `rotation` and `position[:2]` in place.
    """
    row_count, column_count = heights.shape
    best_height = np.inf
    for step in range(len(steps)):
        trial = rotation.copy()
        rotate_in_place(trial, steps[step, 0], steps[step, 1], 0.0)
        trial_x = position[0] + steps[step, 2]
        trial_y = position[1] + steps[step, 3]
        max_height = best_height - FRICTION_COEFFICIENT * np.hypot(steps[step, 2], steps[step, 3])
        height = -np.inf
        for i in range(len(contact_points)):
            x, y, z = contact_points[i, 0], contact_points[i, 1], contact_points[i, 2]
            column = (trial[0, 0] * x + trial[0, 1] * y + trial[0, 2] * z + trial_x) / cell_size + origin_cell[0] + 0.5
            row = (trial[1, 0] * x + trial[1, 1] * y + trial[1, 2] * z + trial_y) / cell_size + origin_cell[1] + 0.5
            support_height = heights[min(max(int(row), 0), row_count - 1), min(max(int(column), 0), column_count - 1)]
            height = max(height, support_height - (trial[2, 0] * x + trial[2, 1] * y + trial[2, 2] * z))
            if height >= max_height:
                break
        if height < max_height:
            best_height = height
            position[0] = trial_x
            position[1] = trial_y
            rotate_in_place(rotation, steps[step, 0], steps[step, 1], 0.0)
