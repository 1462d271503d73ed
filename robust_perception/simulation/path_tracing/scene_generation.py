"""Domain-randomized piles and tables, deterministic in their seed."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import FloatArray
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.directions import sample_sphere_directions
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.settings import Settings
from robust_perception.simulation.drop_simulation import HeightMap, RigidBody
from robust_perception.simulation.optics import SystematicErrors
from robust_perception.simulation.path_tracing.appearance import (
    EDGE_RADIUS_RANGE_DIAMETERS,
    EDGE_ROUNDING_PROBABILITIES,
    FINISH_PROBABILITIES,
    sample_background_material,
    sample_lighting,
    sample_log_uniform,
    sample_mirror_material,
    sample_name,
    sample_part_material,
    sample_textures,
)
from robust_perception.simulation.path_tracing.containers import make_container, make_floor
from robust_perception.simulation.path_tracing.edge_rounding import MAX_SETBACK_RATIO
from robust_perception.simulation.path_tracing.part_variants import bend_mesh, make_look_alike
from robust_perception.simulation.path_tracing.scene import PathTracingScene, SceneObject
from robust_perception.simulation.path_tracing.traced_mesh import TracedMesh, make_traced_mesh
from robust_perception.simulation.path_tracing.training_parts import TRAINING_DIAMETER_M, Mesh, make_training_mesh

KIND_PROBABILITIES = {
    "pile": 0.48,
    "mixed": 0.08,
    "look_alike": 0.11,
    "bent": 0.05,
    "table": 0.17,
    "mirror_walls": 0.04,
    "absent": 0.05,
    "empty": 0.02,
}
DEPTH_SENSOR_PROBABILITIES = {"stereo": 0.55, "structured_light": 0.45}
COLOR_PROBABILITY = 0.45
MAX_VIEW_COUNT = 3
VIEW_SEPARATION_RANGE_DEG = (15, 35)
MAX_BIN_TILT_DEG = 30
MAX_TABLE_TILT_DEG = 65
PART_WIDTH_RANGE_PX = (90, 230)
FOCAL_RANGE_PX = (600, 1500)
DEVIATION_RANGE_DIAMETERS = (0.0005, 0.004)  # RMS bending of ordinary parts, of which EXACT_PROBABILITY have none
EXACT_PROBABILITY = 0.4
BENT_DEVIATION_RANGE_DIAMETERS = (0.007, 0.03)
MAX_SETBACK_DIAMETERS = MAX_SETBACK_RATIO * EDGE_RADIUS_RANGE_DIAMETERS[1]
DISTRACTOR_SEED_RANGE = (1_000_000, 1_000_120)  # part seeds that are reserved for distractors
MAX_PART_COUNT = 28


@dataclass(frozen=True)
class SceneOptions:
    """Fixed properties of a scene. Those that are None are drawn at random."""

    kind: str | None = None  # a key of KIND_PROBABILITIES
    finish: str | None = None  # a key of FINISH_PROBABILITIES
    edge_rounding: str | None = None  # a key of EDGE_ROUNDING_PROBABILITIES
    depth_sensor: str | None = None  # a key of DEPTH_SENSOR_PROBABILITIES
    is_color: bool | None = None
    camera: Camera | None = None  # an ideal pinhole camera
    distance_range: tuple[float, float] | None = None  # metres from the camera to the pile
    part_count: int | None = None
    calibration_errors: bool = False  # whether size, intrinsics, camera pose and depth scale are off by their sigmas


def generate_scene(target: int | Part, scene_seed: int, options: SceneOptions | None = None) -> PathTracingScene:
    """A random scene of `target`, which is a part or the seed of a generated one."""
    options = options or SceneOptions()
    rng = np.random.default_rng([scene_seed, 0 if isinstance(target, Part) else target])
    diameter = target.diameter if isinstance(target, Part) else TRAINING_DIAMETER_M
    kind = _choose_option("kind", options.kind, KIND_PROBABILITIES, rng)
    finish = _choose_option("finish", options.finish, FINISH_PROBABILITIES, rng)
    edge_rounding = _choose_option("edge_rounding", options.edge_rounding, EDGE_ROUNDING_PROBABILITIES, rng)
    depth_sensor = _choose_option("depth_sensor", options.depth_sensor, DEPTH_SENSOR_PROBABILITIES, rng)
    is_color = bool(rng.random() < COLOR_PROBABILITY)
    is_table = kind == "table" or (kind in ("absent", "look_alike") and rng.random() < 0.3)
    errors = SystematicErrors.sample(Settings(), rng)
    errors = errors if options.calibration_errors else SystematicErrors()
    camera, distance = _sample_camera(options, diameter, rng)

    field_of_view = np.array([camera.width, camera.height]) * distance / camera.focal
    floor_size = field_of_view * (rng.uniform(0.7, 1.1) if is_table else rng.uniform(0.55, 0.95, 2))
    floor_size = floor_size.clip(1.9 * diameter, 5 * diameter)
    material = sample_part_material(finish, edge_rounding, diameter, rng)
    part_seed = None if isinstance(target, Part) else target
    template = SceneObject("target", _prepare_cad_mesh(target), Pose.identity(), material, part_seed)
    part_count = _sample_part_count(kind, is_table, floor_size / diameter, rng)
    part_count = part_count if options.part_count is None else options.part_count
    parts = _choose_parts(kind, template, part_count, diameter, 1 + errors.size, rng)
    parts = _drop_parts(parts, floor_size, kind == "mirror_walls", rng)
    background, bin_size = _make_background(kind, is_table, floor_size, diameter, distance, rng)

    cx, cy = np.add([camera.cx, camera.cy], errors.principal_point).tolist()
    max_tilt_deg = MAX_TABLE_TILT_DEG if is_table else MAX_BIN_TILT_DEG / (2 if kind == "mirror_walls" else 1)
    return PathTracingScene(
        seed=int(rng.integers(2**31)),
        kind=kind,
        finish=finish,
        edge_rounding=edge_rounding,
        edge_radius=float(material["edge_radius"]),
        diameter=diameter,
        cad_mesh=template.mesh,
        objects=(*parts, *background),
        textures=sample_textures(is_table, rng),
        lighting=sample_lighting(distance, 15 if kind == "mirror_walls" else 55, rng),
        bin_size=bin_size,
        camera=camera,
        true_pinhole=Pinhole(camera.focal * (1 + errors.focal), cx, cy, camera.width, camera.height),
        world_from_cameras=_sample_camera_poses(distance, max_tilt_deg, is_table, diameter, rng),
        is_color=is_color if options.is_color is None else options.is_color,
        depth_sensor=depth_sensor,
        calibration_errors=options.calibration_errors,
    )


def _choose_option(name: str, value: str | None, probabilities: dict[str, float], rng: np.random.Generator) -> str:
    """`value`, or a random one if it is None. It draws either way, so that other draws do not depend on `value`."""
    drawn = sample_name(rng, probabilities)
    if value is not None and value not in probabilities:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(probabilities)}.")
    return value or drawn


def _sample_camera(options: SceneOptions, diameter: float, rng: np.random.Generator) -> tuple[Camera, float]:
    """The reported camera, and its distance from the pile."""
    camera = options.camera or Camera.pinhole(640, 480, sample_log_uniform(rng, *FOCAL_RANGE_PX))
    if camera.has_distortion or camera.fx != camera.fy or camera.skew:
        raise InputError("camera has distortion, skew or fx != fy, but the path tracer needs an ideal pinhole camera.")
    far, near = (camera.focal * diameter / width for width in PART_WIDTH_RANGE_PX)
    return camera, sample_log_uniform(rng, *(options.distance_range or (near, far)))


def _sample_camera_poses(
    distance: float, max_tilt_deg: float, is_table: bool, diameter: float, rng: np.random.Generator
) -> tuple[Pose, ...]:
    """MAX_VIEW_COUNT poses world_from_camera, whose optical axes differ pairwise by VIEW_SEPARATION_RANGE_DEG."""
    axes: list[FloatArray] = []
    poses: list[Pose] = []
    while len(poses) < MAX_VIEW_COUNT:
        tilt_deg = rng.uniform(0, max(max_tilt_deg, 24) if poses else max_tilt_deg)
        azimuth_deg = rng.uniform(0, 360)
        roll_deg = rng.uniform(-15, 15) + (90 if is_table else -azimuth_deg)
        rotation = Rotation.from_euler("ZYZ", [azimuth_deg, tilt_deg, roll_deg], True).as_matrix() * [1, -1, -1]
        separations = np.degrees(np.arccos(np.clip(np.reshape(axes, (-1, 3)) @ rotation[:, 2], -1, 1)))
        if np.all((separations >= VIEW_SEPARATION_RANGE_DEG[0]) & (separations <= VIEW_SEPARATION_RANGE_DEG[1])):
            center = diameter * np.append(rng.uniform(-0.2, 0.2, 2), 0.3)
            poses.append(Pose(rotation, center - distance * rotation[:, 2]))
            axes.append(rotation[:, 2])
    return tuple(poses)


def _sample_part_count(kind: str, is_table: bool, size_diameters: FloatArray, rng: np.random.Generator) -> int:
    capacity = float(size_diameters.prod()) / 0.5  # parts in a dense single layer
    if kind == "empty":
        return 0
    is_sparse = is_table or kind == "mirror_walls" or rng.random() < 0.15
    fill = rng.uniform(0.2, 0.6) if is_sparse else rng.uniform(0.5, 1.3)
    return int(np.clip(fill * capacity, 3, MAX_PART_COUNT))


@lru_cache(maxsize=16)
def _prepare_cad_mesh(target: int | Part) -> TracedMesh:
    if isinstance(target, Part):
        return make_traced_mesh(target.vertices, target.faces, MAX_SETBACK_DIAMETERS * target.diameter)
    return make_traced_mesh(*make_training_mesh(target), MAX_SETBACK_DIAMETERS * TRAINING_DIAMETER_M)


@lru_cache(maxsize=128)
def _prepare_distractor_mesh(part_seed: int, diameter: float) -> TracedMesh:
    vertices, faces = make_training_mesh(part_seed)
    diameter *= sample_log_uniform(np.random.default_rng(part_seed), 0.55, 1.6)
    return make_traced_mesh(vertices * diameter / TRAINING_DIAMETER_M, faces, MAX_SETBACK_DIAMETERS * diameter)


def _choose_parts(
    kind: str, template: SceneObject, part_count: int, diameter: float, size_factor: float, rng: np.random.Generator
) -> list[SceneObject]:
    """The parts of a scene, not yet placed. `template` is the target with its CAD mesh."""
    cad = Mesh(template.mesh.render_mesh.vertices, template.mesh.render_mesh.faces)
    max_setback = MAX_SETBACK_DIAMETERS * diameter

    def manufacture_target(deviation: float) -> SceneObject:
        if deviation == 0 and size_factor == 1:
            return template
        vertices = size_factor * bend_mesh(cad, diameter, deviation, rng)
        return replace(template, mesh=make_traced_mesh(*cad, max_setback, vertices), deviation=deviation)

    deviation = diameter * sample_log_uniform(rng, *DEVIATION_RANGE_DIAMETERS) * (rng.random() > EXACT_PROBABILITY)
    target = manufacture_target(deviation)
    others = []
    other_fraction = {"mixed": rng.uniform(0.3, 0.7), "table": rng.uniform(0.3, 0.8), "absent": 1.0}.get(kind, 0.5)
    if kind == "bent":
        others = [
            manufacture_target(diameter * sample_log_uniform(rng, *BENT_DEVIATION_RANGE_DIAMETERS)) for _ in range(3)
        ]
    elif kind == "look_alike":
        for look_alike_kind, (vertices, faces) in (make_look_alike(cad, diameter, rng) for _ in range(2)):
            mesh = make_traced_mesh(size_factor * vertices, faces, max_setback)
            others.append(replace(template, role="look_alike", mesh=mesh, look_alike_kind=look_alike_kind))
    elif kind in ("mixed", "table", "absent"):
        others = [
            _sample_distractor(template, diameter, rng) for _ in range(rng.integers(3 if kind == "table" else 1, 7))
        ]
    other_count = min(round(other_fraction * part_count), part_count - (kind != "absent")) if others else 0
    parts = [others[index % len(others)] for index in range(other_count)] + [target] * (part_count - other_count)
    return [parts[index] for index in rng.permutation(part_count)]


def _sample_distractor(template: SceneObject, diameter: float, rng: np.random.Generator) -> SceneObject:
    part_seed = int(rng.integers(*DISTRACTOR_SEED_RANGE))
    material = template.material
    if rng.random() < 0.6:
        finish = sample_name(rng, FINISH_PROBABILITIES)
        material = sample_part_material(finish, sample_name(rng, EDGE_ROUNDING_PROBABILITIES), diameter, rng)
    return SceneObject(
        "distractor", _prepare_distractor_mesh(part_seed, diameter), Pose.identity(), material, part_seed
    )


@lru_cache(maxsize=128)
def _make_rigid_body(mesh: TracedMesh) -> RigidBody:
    vertices = mesh.render_mesh.vertices
    extreme_indices = np.unique((sample_sphere_directions(300) @ vertices.T).argmax(1))
    return RigidBody.from_mesh(mesh.render_mesh, vertices[extreme_indices])


def _drop_parts(
    parts: list[SceneObject], floor_size: FloatArray, prefer_walls: bool, rng: np.random.Generator
) -> list[SceneObject]:
    """Pile the parts, and vary the material of each. Each takes the lowest of a few drops, or the outermost."""
    height_map = HeightMap(floor_size)
    drop_count = 4 if prefer_walls else int(rng.integers(2, 5))
    placed = []
    for part in parts:
        body = _make_rigid_body(part.mesh)
        poses = [height_map.drop_body(body, rng) for _ in range(drop_count)]
        positions = np.array([pose.translation for pose in poses])
        costs = -np.abs(positions[:, :2] / floor_size).max(1) if prefer_walls else positions[:, 2]
        pose = poses[int(costs.argmin())]
        height_map.add_body(body, pose)
        material = part.material.copy()
        material["albedo"] *= rng.uniform(0.9, 1.1)
        material["roughness"] *= rng.uniform(0.85, 1.15)
        material["noise_offset"] = rng.uniform(0, 300)
        placed.append(replace(part, world_from_mesh=pose, material=material))
    return placed


def _make_background(
    kind: str, is_table: bool, floor_size: FloatArray, diameter: float, distance: float, rng: np.random.Generator
) -> tuple[list[SceneObject], tuple[float, float, float] | None]:
    """The bin, if any, and the floor; and the bin's inner size."""
    is_mirror = kind == "mirror_walls"
    has_base = not is_table and not is_mirror and rng.random() < 0.8
    floor_material = sample_background_material(rng.random() < (0.75 if is_table else 0.2), False, diameter, rng)
    floor_mesh = make_floor(4 * distance + floor_size.max(), -0.02 * diameter * has_base)
    floor = SceneObject("floor", floor_mesh, Pose.identity(), floor_material)
    if is_table:
        return [floor], None
    height = min(diameter * (rng.uniform(1.5, 3) if is_mirror else rng.uniform(0.4, 1.4)), 0.4 * distance)
    is_bowl = has_base and rng.random() < 0.15
    flare = 0.0 if is_mirror else height * (rng.uniform(0.3, 0.8) if is_bowl else rng.uniform(0, 0.25))
    rim_width = diameter * sample_log_uniform(rng, 0.03, 0.16)
    mesh = make_container(np.append(floor_size, height), flare, rim_width, is_bowl, has_base)
    material = sample_background_material(rng.random() < 0.05, True, diameter, rng)
    if is_mirror:
        material = sample_mirror_material(diameter, rng)
    bin_size = (float(floor_size[0]), float(floor_size[1]), height)
    return [SceneObject("bin", mesh, Pose.identity(), material), floor], bin_size
