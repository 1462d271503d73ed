"""Device functions: fillets and chamfers on the creases of a sharp mesh.

In a crease's frame (x across, y along the bisector, z along the crease) the material is the wedge
y cos + |x| sin <= 0. A rounding with setback s removes the cap y > -s sin: all of it for a chamfer, and for a fillet
the part outside the circle of radius s cos / sin about (0, -s / sin).
"""

import math

from robust_perception.simulation.path_tracing.intersection import NO_HIT, intersect_box
from robust_perception.simulation.path_tracing.records import Record, SceneBuffers
from robust_perception.simulation.path_tracing.vectors import (
    ONE,
    Vector,
    add_scaled,
    load_frame,
    load_vector,
    normalize,
    rotate_from_frame,
    rotate_to_frame,
    scale,
    subtract,
)

MAX_SETBACK_RATIO = 1.5  # setback divided by edge radius, at acute creases
END_MARGIN = 0.15  # in setbacks: closes the gaps between the creases of a hole's rim
WEDGE_MARGIN = 0.2  # in setbacks: the faces of a bent mesh deviate from the wedge
SURFACE_TOLERANCE = 0.01  # in setbacks
MAX_STEP_COUNT = 6  # creases that one ray may pass


def get_setback(crease: Record, material: Record) -> float:
    setback = material.edge_radius if crease.is_convex else material.concave_radius
    if material.is_geometric and not material.is_chamfer:
        setback *= min(crease.sine / crease.cosine, MAX_SETBACK_RATIO)
    return min(setback, crease.max_setback)


def transform_to_crease(crease: Record, point: Vector) -> Vector:
    return rotate_to_frame(load_frame(crease.axes), subtract(point, load_vector(crease.origin)))


def compute_clearance(crease: Record, material: Record, point: Vector) -> float:
    """The distance of a point in the removed cap from the rounded surface; 0 for any other point."""
    setback = get_setback(crease, material)
    x, y, z = transform_to_crease(crease, point)
    clearance = y + setback * crease.sine
    is_beside = abs(z - 0.5 * crease.length) < 0.5 * crease.length + END_MARGIN * setback
    if clearance <= 0.0 or not is_beside or y * crease.cosine + abs(x) * crease.sine >= WEDGE_MARGIN * setback:
        return 0.0
    if not material.is_chamfer:
        y += setback / crease.sine
        clearance = math.sqrt(x * x + y * y) - setback * crease.cosine / crease.sine
    return clearance if clearance > SURFACE_TOLERANCE * setback * crease.sine else 0.0


def find_crease(scene: SceneBuffers, instance_index: int, point: Vector) -> int:
    """The index of the crease whose rounding has the largest clearance at `point`, or -1."""
    instance = scene.instances[instance_index]
    best_index = -1
    best_clearance = 0.0
    node_index = 0 if instance.first_crease >= 0 else -1
    while node_index >= 0:
        node = scene.nodes[instance.first_crease_node + node_index]
        node_index = node.skip[0]
        if intersect_box(node, point, ONE, 0.0):
            if node.size == 0:
                node_index = node.first
            for offset in range(node.size):
                index = instance.first_crease + node.first + offset
                clearance = compute_clearance(scene.creases[index], scene.materials[instance_index], point)
                if clearance > best_clearance:
                    best_clearance = clearance
                    best_index = index
    return best_index


def compute_rounded_normal(crease: Record, material: Record, point: Vector) -> Vector:
    normal = (0.0, 1.0, 0.0)
    if not material.is_chamfer:
        x, y, _ = transform_to_crease(crease, point)
        normal = normalize((x, y + get_setback(crease, material) / crease.sine, 0.0))
    return scale(rotate_from_frame(load_frame(crease.axes), normal), 1.0 if crease.is_convex else -1.0)


def compute_plane_exit(height: float, slope: float) -> float:
    """The distance at which a ray at the signed `height` over a plane rises through it."""
    return max(-height / slope, 0.0) if slope > 1e-6 else NO_HIT


def cross_cap(crease: Record, material: Record, point: Vector, direction: Vector) -> tuple[float, bool]:
    """The distance at which a ray leaves the removed cap, and whether it leaves the sharp mesh there."""
    setback = get_setback(crease, material)
    x, y, z = transform_to_crease(crease, point)
    dx, dy, dz = rotate_to_frame(load_frame(crease.axes), direction)
    distance = compute_plane_exit(-y - setback * crease.sine, -dy)
    if not material.is_chamfer:
        radius = setback * crease.cosine / crease.sine
        center_y = y + setback / crease.sine
        a = dx * dx + dy * dy
        b = x * dx + center_y * dy
        discriminant = b * b - a * (x * x + center_y * center_y - radius * radius)
        if b < 0.0 < discriminant:
            distance = (-b - math.sqrt(discriminant)) / a
    margin = (END_MARGIN + SURFACE_TOLERANCE) * setback
    distance = min(distance, compute_plane_exit(z - crease.length - margin, dz))
    distance = min(distance, compute_plane_exit(-z - margin, -dz))
    left = compute_plane_exit(y * crease.cosine - x * crease.sine, dy * crease.cosine - dx * crease.sine)
    right = compute_plane_exit(y * crease.cosine + x * crease.sine, dy * crease.cosine + dx * crease.sine)
    wedge_exit = min(left, right)
    return min(distance, wedge_exit), wedge_exit < distance


def apply_edge_rounding(
    scene: SceneBuffers, instance_index: int, point: Vector, direction: Vector, normal: Vector
) -> tuple[float, Vector, bool]:
    """Follow a ray from its hit `point` on the sharp mesh to the rounded surface, in the mesh's frame.

    Returns the additional distance, the normal there, and whether the ray misses the rounded surface.
    """
    material = scene.materials[instance_index]
    distance = 0.0
    has_missed = False
    for step in range(MAX_STEP_COUNT):
        position = add_scaled(point, direction, distance)
        index = find_crease(scene, instance_index, position)
        if index < 0:
            break
        crease = scene.creases[index]
        if not (material.is_geometric and crease.is_convex):
            if step == 0:
                normal = compute_rounded_normal(crease, material, position)
            break
        length, has_missed = cross_cap(crease, material, position, direction)
        distance += length
        if has_missed:
            break
        normal = compute_rounded_normal(crease, material, add_scaled(point, direction, distance))
    return distance, normal, has_missed
