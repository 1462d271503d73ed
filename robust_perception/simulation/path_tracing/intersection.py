"""Device functions: stackless traversal of instanced meshes. Back faces are culled, so a ray may start inside one."""

from robust_perception.simulation.path_tracing.records import Record, RecordArray, SceneBuffers
from robust_perception.simulation.path_tracing.vectors import (
    Vector,
    cross,
    dot,
    load_frame,
    load_vector,
    rotate_to_frame,
    subtract,
)

NO_HIT = 1e9
BARYCENTRIC_MARGIN = 1e-5  # closes the cracks that rounding errors leave between triangles


def intersect_box(node: Record, origin: Vector, inverse: Vector, max_distance: float) -> bool:
    entry = 0.0
    exit_ = max_distance
    low = (node.low[0] - origin[0]) * inverse[0]
    high = (node.high[0] - origin[0]) * inverse[0]
    entry = max(entry, min(low, high))
    exit_ = min(exit_, max(low, high))
    low = (node.low[1] - origin[1]) * inverse[1]
    high = (node.high[1] - origin[1]) * inverse[1]
    entry = max(entry, min(low, high))
    exit_ = min(exit_, max(low, high))
    low = (node.low[2] - origin[2]) * inverse[2]
    high = (node.high[2] - origin[2]) * inverse[2]
    return max(entry, min(low, high)) <= min(exit_, max(low, high))


def intersect_plane(triangle: Record, origin: Vector, direction: Vector) -> tuple[float, float, float, float]:
    """Möller-Trumbore: the distance, the barycentric u and v, and the determinant, which is positive in front."""
    side_u = load_vector(triangle.side_u)
    side_v = load_vector(triangle.side_v)
    offset = subtract(origin, load_vector(triangle.origin))
    p = cross(direction, side_v)
    q = cross(offset, side_u)
    determinant = dot(side_u, p)
    inverse = 1.0 / (determinant if abs(determinant) > 1e-25 else 1e-25)
    return dot(side_v, q) * inverse, dot(offset, p) * inverse, dot(direction, q) * inverse, determinant


def invert_component(value: float) -> float:
    return 1.0 / (value if abs(value) > 1e-12 else 1e-12)


def intersect_mesh(
    nodes: RecordArray,
    triangles: RecordArray,
    instance: Record,
    ray: tuple[Vector, Vector],
    max_distance: float,
    facing: float,
) -> tuple[float, int]:
    """The distance and index of the nearest triangle, or -1. `facing` is 1 for front faces and -1 for back faces."""
    origin, direction = ray
    inverse = (invert_component(direction[0]), invert_component(direction[1]), invert_component(direction[2]))
    octant = (1 if inverse[0] < 0.0 else 0) | (2 if inverse[1] < 0.0 else 0) | (4 if inverse[2] < 0.0 else 0)
    nearest_index = -1
    node_index = 0
    while node_index >= 0:
        first = 0
        size = 0
        while node_index >= 0 and size == 0:  # a separate loop, so that the threads of a warp test leaves together
            node = nodes[instance.first_node + node_index]
            node_index = node.skip[octant]
            if intersect_box(node, origin, inverse, max_distance):
                first = node.first
                size = node.size
                if size == 0:
                    node_index = first + ((octant >> node.axis) & 1)
        for offset in range(size):
            triangle_index = instance.first_triangle + first + offset
            distance, u, v, determinant = intersect_plane(triangles[triangle_index], origin, direction)
            is_inside = min(min(u, v), 1.0 - u - v) >= -BARYCENTRIC_MARGIN
            if is_inside and determinant * facing > 1e-25 and 0.0 < distance < max_distance:
                max_distance = distance
                nearest_index = triangle_index
    return max_distance, nearest_index


def transform_ray(instance: Record, origin: Vector, direction: Vector) -> tuple[Vector, Vector]:
    """A world ray in the frame of the instance's mesh."""
    frame = load_frame(instance.rotation)
    return rotate_to_frame(frame, subtract(origin, load_vector(instance.translation))), rotate_to_frame(
        frame, direction
    )


def intersect_bounding_sphere(instance: Record, origin: Vector, direction: Vector, max_distance: float) -> bool:
    offset = subtract(load_vector(instance.translation), origin)
    along = dot(offset, direction)
    is_in_range = -instance.radius < along < max_distance + instance.radius
    return is_in_range and dot(offset, offset) - along * along < instance.radius * instance.radius


def intersect_scene(
    scene: SceneBuffers, origin: Vector, direction: Vector, max_distance: float, accept_any: bool
) -> tuple[float, int, int]:
    """The distance, instance index and triangle index of the nearest hit, or of any hit. The indices are -1 if none."""
    hit_instance = -1
    hit_triangle = -1
    instance_count = scene.instances.shape[0]
    index = 0
    while True:
        while index < instance_count:
            if intersect_bounding_sphere(scene.instances[index], origin, direction, max_distance):
                break
            index += 1
        if index == instance_count:
            break
        instance = scene.instances[index]
        ray = transform_ray(instance, origin, direction)
        max_distance, triangle = intersect_mesh(scene.nodes, scene.triangles, instance, ray, max_distance, 1.0)
        if triangle >= 0:
            hit_instance = index
            hit_triangle = triangle
            if accept_any:
                break
        index += 1
    return max_distance, hit_instance, hit_triangle
