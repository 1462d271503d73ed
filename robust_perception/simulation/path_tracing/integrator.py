"""Device functions: path tracing with next-event estimation and multiple importance sampling (balance heuristic)."""

import math
from typing import Any

from robust_perception.simulation.path_tracing.edge_rounding import apply_edge_rounding
from robust_perception.simulation.path_tracing.intersection import (
    NO_HIT,
    intersect_plane,
    intersect_scene,
    transform_ray,
)
from robust_perception.simulation.path_tracing.records import Record, RecordArray, SceneBuffers
from robust_perception.simulation.path_tracing.scattering import (
    Bsdf,
    evaluate_bsdf,
    make_bsdf,
    make_shading_frame,
    sample_bsdf,
)
from robust_perception.simulation.path_tracing.vectors import (
    ONE,
    PI,
    ZERO,
    Frame,
    Vector,
    add,
    add_scaled,
    compute_noise,
    cross,
    dot,
    draw_uniform,
    get_maximum,
    hash_cell,
    hash_integer,
    load_frame,
    load_vector,
    make_direction,
    make_frame,
    multiply,
    normalize,
    rotate_from_frame,
    rotate_to_frame,
    scale,
    split_coordinate,
    subtract,
    to_float,
)

# Channels of the output of `render_radiance_pixel`. The last three describe the first hit, and guide the denoiser.
RADIANCE, VARIANCE, NORMAL, ALBEDO, DEPTH, CHANNEL_COUNT = 0, 3, 4, 7, 10, 11

# Kronecker strides times 2^24: the R2 sequence for the pixel, and fractional parts of square roots for the rest.
PIXEL_X, PIXEL_Y = 12664749, 9560335
LAMP_CHOICE, LAMP_U, LAMP_V, BSDF_U, BSDF_V, ROULETTE = 10368889, 12281775, 5312113, 6949351, 10833907, 6021535

MAX_DIRECT_RADIANCE = 30.0  # clamps fireflies; a white diffuse surface has a radiance of about 1
MAX_INDIRECT_RADIANCE = 3.0
MIRROR_ROUGHNESS = 0.03  # below this, a reflection shows the same surface detail as a direct view
ROULETTE_THROUGHPUT = 0.25
MAX_GRAZING_COUNT = 4  # geometric roundings that one ray may miss
RAY_OFFSET_M = 2e-6


def compute_camera_ray(view: Record, x: float, y: float) -> Vector:
    """The unit world direction through the image point (x, y)."""
    direction = normalize(((x - view.cx) / view.focal, (y - view.cy) / view.focal, 1.0))
    return rotate_from_frame(load_frame(view.rotation), direction)


def interpolate_normal(triangle: Record, u: float, v: float) -> Vector:
    return normalize(rotate_from_frame(load_frame(triangle.normals), (1.0 - u - v, u, v)))


def find_surface(
    scene: SceneBuffers, origin: Vector, direction: Vector, with_detail: bool
) -> tuple[float, int, Vector, Vector, Vector]:
    """The distance and instance index (or -1) of a hit, and its point, face and shading normals in the mesh frame."""
    total_distance = 0.0
    index = -1
    point = face_normal = normal = ZERO
    for _ in range(MAX_GRAZING_COUNT):
        start = add_scaled(origin, direction, total_distance)
        distance, index, triangle_index = intersect_scene(scene, start, direction, NO_HIT, False)
        if index < 0:
            break
        triangle = scene.triangles[triangle_index]
        mesh_origin, mesh_direction = transform_ray(scene.instances[index], start, direction)
        _, u, v, _ = intersect_plane(triangle, mesh_origin, mesh_direction)
        point = add_scaled(mesh_origin, mesh_direction, distance)
        face_normal = normalize(cross(load_vector(triangle.side_u), load_vector(triangle.side_v)))
        normal = interpolate_normal(triangle, u, v)
        total_distance += distance
        if not (with_detail and scene.materials[index].edge_radius > 0.0):
            break
        distance, normal, has_missed = apply_edge_rounding(scene, index, point, mesh_direction, normal)
        total_distance += distance
        if distance > 0.0:
            point = add_scaled(point, mesh_direction, distance)
            face_normal = normal
        if not has_missed:
            break
        total_distance += RAY_OFFSET_M
    return total_distance, index, point, face_normal, normal


def compute_lamp_cone(lamp: Record, point: Vector) -> tuple[Vector, float, float]:
    """The direction and distance of a spherical lamp, and 1 - cos of its angular radius."""
    offset = subtract(load_vector(lamp.position), point)
    distance = math.sqrt(dot(offset, offset) + 1e-12)
    sine = min(lamp.radius / distance, 0.99)
    return scale(offset, 1.0 / distance), distance, sine * sine / (1.0 + math.sqrt(1.0 - sine * sine))


def compute_environment(view: Record, lamps: RecordArray, origin: Vector, direction: Vector, density: float) -> Vector:
    """The radiance along a ray that leaves the scene, and which `sample_bsdf` drew with `density`."""
    coordinates = add_scaled((view.ambient_offset, 0.0, 0.0), direction, 2.5)
    panels = max(-0.6, min(0.6, 4.0 * compute_noise(scale(coordinates, 2.0))))
    radiance = scale(load_vector(view.ambient), math.exp(view.ambient_contrast * (compute_noise(coordinates) + panels)))
    for index in range(lamps.shape[0]):
        lamp = lamps[index]
        axis, _, versine = compute_lamp_cone(lamp, origin)
        chord = subtract(direction, axis)
        if 0.5 * dot(chord, chord) < versine and lamp.dot_frequency == 0.0:
            weight = density / (density + lamp.probability / (2.0 * PI * versine))
            radiance = add_scaled(radiance, load_vector(lamp.radiance), weight)
    return radiance


def sample_lamp(view: Record, lamps: RecordArray, point: Vector, u: Vector) -> tuple[Vector, float, Vector, float]:
    """Draw a direction to a lamp from three uniform numbers: direction, distance, radiance and density."""
    index = 0
    remainder = u[0]
    while index < lamps.shape[0] - 1 and remainder >= lamps[index].probability:
        remainder -= lamps[index].probability
        index += 1
    lamp = lamps[index]
    axis, distance, versine = compute_lamp_cone(lamp, point)
    direction = rotate_from_frame(make_frame(axis, ZERO), make_direction(1.0 - u[1] * versine, u[2]))
    radiance = load_vector(lamp.radiance)
    if lamp.dot_frequency > 0.0:
        x, y, z = rotate_to_frame(load_frame(view.rotation), axis)
        column, _ = split_coordinate(x / z * lamp.dot_frequency)
        row, _ = split_coordinate(y / z * lamp.dot_frequency)
        if hash_cell(column, row, 7) < 0.2:
            radiance = ZERO
    return direction, distance, radiance, lamp.probability / (2.0 * PI * versine)


def estimate_direct_light(
    scene: SceneBuffers,
    lamp_sample: tuple[Vector, float, Vector, float],
    surface: tuple[Vector, Vector, Frame],
    bsdf: Bsdf,
    outgoing: Vector,
) -> Vector:
    """The radiance that `surface` (point, face normal, shading frame) reflects from one lamp sample."""
    direction, distance, radiance, lamp_density = lamp_sample
    point, face_normal, frame = surface
    value, density = evaluate_bsdf(bsdf, outgoing, rotate_to_frame(frame, direction))
    reflected = scale(multiply(value, radiance), 1.0 / (density + lamp_density))
    if get_maximum(reflected) <= 1e-5 or dot(direction, face_normal) <= 0.0:
        return ZERO
    return reflected if intersect_scene(scene, point, direction, distance, True)[1] < 0 else ZERO


def clamp_radiance(radiance: Vector, limit: float) -> Vector:
    return scale(radiance, limit / max(get_maximum(radiance), limit))


def trace_path(
    scene: SceneBuffers, view: Record, lamps: RecordArray, direction: Vector, seed: int, sample: int
) -> tuple[Vector, Vector, Vector, float]:
    """The radiance along a camera ray, and the shading normal, albedo and distance of its first hit."""
    origin = load_vector(view.translation)
    radiance = first_normal = first_albedo = ZERO
    first_distance = 0.0
    throughput = ONE
    density = NO_HIT
    limit = MAX_DIRECT_RADIANCE
    with_detail = True
    for bounce in range(view.bounce_count + 1):
        distance, index, point, face_normal, normal = find_surface(scene, origin, direction, with_detail)
        if index < 0:
            environment = compute_environment(view, lamps, origin, direction, density)
            radiance = add(radiance, clamp_radiance(multiply(throughput, environment), limit))
        if index < 0 or bounce == view.bounce_count:
            break
        material = scene.materials[index]
        rotation = load_frame(scene.instances[index].rotation)
        bsdf = make_bsdf(scene.textures, material, point, with_detail)
        tangent, _, normal = make_shading_frame(material, point, normal, with_detail)
        frame = make_frame(rotate_from_frame(rotation, normal), rotate_from_frame(rotation, tangent))
        face_normal = rotate_from_frame(rotation, face_normal)
        origin = add_scaled(add_scaled(origin, direction, distance), face_normal, RAY_OFFSET_M)
        x, y, z = rotate_to_frame(frame, direction)
        outgoing = normalize((-x, -y, max(-z, 0.02)))
        if bounce == 0:
            first_normal = frame[2]
            first_albedo = bsdf[0]
            first_distance = distance
        limit = MAX_DIRECT_RADIANCE if with_detail else MAX_INDIRECT_RADIANCE
        u = (
            draw_uniform(seed, sample, LAMP_CHOICE),
            draw_uniform(seed, sample, LAMP_U),
            draw_uniform(seed, sample, LAMP_V),
        )
        lamp_sample = sample_lamp(view, lamps, origin, u)
        direct = estimate_direct_light(scene, lamp_sample, (origin, face_normal, frame), bsdf, outgoing)
        radiance = add(radiance, clamp_radiance(multiply(throughput, direct), limit))

        incoming = sample_bsdf(bsdf, outgoing, draw_uniform(seed, sample, BSDF_U), draw_uniform(seed, sample, BSDF_V))
        value, density = evaluate_bsdf(bsdf, outgoing, incoming)
        direction = normalize(rotate_from_frame(frame, incoming))
        if density <= 0.0 or dot(direction, face_normal) <= 0.0:
            break
        throughput = multiply(throughput, scale(value, 1.0 / density))
        survival = min(get_maximum(throughput) / ROULETTE_THROUGHPUT, 1.0) if bounce > 0 else 1.0
        if draw_uniform(seed, sample, ROULETTE) >= survival:
            break
        throughput = scale(throughput, 1.0 / survival)
        with_detail = with_detail and material.roughness < MIRROR_ROUGHNESS
        seed = hash_integer(seed + sample * 0x9E3779B1 + 1)
    return radiance, first_normal, first_albedo, first_distance


def store_vector(output: Any, column: int, row: int, channel: int, vector: Vector) -> None:
    output[row, column, channel] = vector[0]
    output[row, column, channel + 1] = vector[1]
    output[row, column, channel + 2] = vector[2]


def render_radiance_pixel(
    column: int, row: int, output: Any, scene: SceneBuffers, views: RecordArray, lamps: RecordArray
) -> None:
    """Average the paths through one pixel, with a box filter. VARIANCE is that of the mean brightness."""
    view = views[0]
    seed = hash_integer(hash_integer(view.seed + row) + column)
    optical_axis = load_frame(view.rotation)[2]
    weight = 1.0 / to_float(view.sample_count)
    radiance = normal = albedo = ZERO
    depth = mean_square = 0.0
    for sample in range(view.sample_count):
        x = to_float(column) + draw_uniform(seed, sample, PIXEL_X) - 0.5
        y = to_float(row) + draw_uniform(seed, sample, PIXEL_Y) - 0.5
        direction = compute_camera_ray(view, x, y)
        path = trace_path(scene, view, lamps, direction, seed, sample)
        radiance = add_scaled(radiance, path[0], weight)
        normal = add_scaled(normal, path[1], weight)
        albedo = add_scaled(albedo, path[2], weight)
        depth += path[3] * dot(direction, optical_axis) * weight
        brightness = dot(path[0], ONE) * (1.0 / 3.0)
        mean_square += brightness * brightness * weight
    mean = dot(radiance, ONE) * (1.0 / 3.0)
    store_vector(output, column, row, RADIANCE, radiance)
    store_vector(output, column, row, NORMAL, normal)
    store_vector(output, column, row, ALBEDO, albedo)
    output[row, column, VARIANCE] = max(mean_square - mean * mean, 0.0) * weight
    output[row, column, DEPTH] = depth
