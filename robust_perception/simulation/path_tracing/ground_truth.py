"""Device functions: exact depth, instance indices and visibility of the sharp meshes."""

from typing import Any

from robust_perception.simulation.path_tracing.integrator import compute_camera_ray
from robust_perception.simulation.path_tracing.intersection import (
    NO_HIT,
    intersect_mesh,
    intersect_scene,
    transform_ray,
)
from robust_perception.simulation.path_tracing.records import RecordArray, SceneBuffers
from robust_perception.simulation.path_tracing.vectors import dot, load_frame, load_vector, to_float


def render_geometry_pixel(column: int, row: int, output: Any, scene: SceneBuffers, views: RecordArray) -> None:
    """Channels: the depth at the pixel's centre or 0, and the instance index or -1."""
    view = views[0]
    direction = compute_camera_ray(view, to_float(column), to_float(row))
    distance, index, _ = intersect_scene(scene, load_vector(view.translation), direction, NO_HIT, False)
    output[row, column, 0] = distance * dot(direction, load_frame(view.rotation)[2]) if index >= 0 else 0.0
    output[row, column, 1] = index


def render_silhouette_pixel(
    column: int, row: int, output: Any, scene: SceneBuffers, views: RecordArray, grids: Any
) -> None:
    """Whether ray `column` of instance `row` hits that instance alone. `grids` is (instance, ray, 2) image points."""
    view = views[0]
    instance = scene.instances[row]
    direction = compute_camera_ray(view, grids[row, column, 0], grids[row, column, 1])
    ray = transform_ray(instance, load_vector(view.translation), direction)
    _, triangle_index = intersect_mesh(scene.nodes, scene.triangles, instance, ray, NO_HIT, 1.0)
    output[row, column, 0] = 1.0 if triangle_index >= 0 else 0.0
