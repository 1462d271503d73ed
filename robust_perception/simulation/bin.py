"""A simulated bin of parts under a camera, with exact ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import Float32Array, FloatArray, UInt8Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.grasping.bin import Bin
from robust_perception.rendering.sensor import Sensor
from robust_perception.rendering.shading import sample_material
from robust_perception.rendering.surface import make_render_mesh, render_inverse_depth
from robust_perception.simulation.depth_noise import add_depth_noise
from robust_perception.simulation.domain_randomization import (
    DEFORMATION_RANGE_PX,
    deform_vertices,
    make_cluttered_table_texture,
    make_part_texture,
)
from robust_perception.simulation.drop_simulation import HeightMap, RigidBody
from robust_perception.simulation.environment import make_bin_walls, make_plain_table_texture, make_table
from robust_perception.simulation.optics import SimulatedLens, SystematicErrors
from robust_perception.simulation.scene import Environment, Material, Scene
from robust_perception.simulation.visibility import count_unoccluded_pixels, count_visible_pixels

PILE_AREA_SQUARE_DIAMETERS = 0.58  # Floor area per part of a pile.
PILE_BIN_SIDE_FACTORS = np.array([1.17, 1 / 1.17])  # (x, y) sides relative to a square of equal area.
MAX_VIEW_FRACTION = 0.85  # Largest fraction of the image's width and height that the bin covers.
WALL_HEIGHT_DIAMETERS = 0.55
WALL_THICKNESS_DIAMETERS = 0.09
MAX_CAMERA_TILT_RAD = 0.35  # From the vertical, without wear.
WEAR_CAMERA_TILT_RANGE_RAD = (0.1, 0.95)
WEAR_SPREAD_WALL_HEIGHT_DIAMETERS = 0.03  # Low enough to occlude nothing from an oblique camera.
WEAR_SHARPENING_RANGE = (0.0, 1.5)
MAX_DROP_ATTEMPTS = 12  # Per part, to come to rest within the distance range.
REFLECTANCE_LOG_SIGMA = 0.12  # Between instances of one part.
HIGHLIGHT_LEVEL_RANGE = (0.55, 0.95)  # The first image's 99.5th percentile, as a fraction of the full well.
NO_ERRORS = SystematicErrors()


@dataclass(frozen=True, eq=False)
class GroundTruthInstance:
    """One part in the bin. `pose` transforms the CAD file's coordinates to the camera frame."""

    part: str
    pose: Pose
    visible_fraction: float


@dataclass(frozen=True, eq=False)
class _SceneObject:
    part: Part
    body: RigidBody
    material: Material


class SimulatedBin:
    """`count` instances, cycling through `parts`, and one instance of each of `distractors`, which `truth` omits.

    The "home" frame is the camera frame at its initial pose. The parts' centers lie within `distance` (minimum and
    maximum, in metres) of its origin, if the size of the pile allows. The layout "pile" uses a small bin; "spread"
    uses one that fills the view, with little overlap. `wear` adds printed clutter to the table, textures the parts,
    deforms them by about a pixel, tilts the camera and sharpens its images.

    `camera_from_bin` transforms the bin frame (origin at the floor's center, z up) to the home frame.
    A `camera_pose` argument transforms the frame of the moved camera to the home frame.
    """

    _scene: Scene | None
    _truth: tuple[GroundTruthInstance, ...] | None
    _cached_render: tuple[bytes, Float32Array] | None  # The bytes of lens_from_bin, and the noise-free image.

    def __init__(
        self,
        parts: Sequence[Part],
        camera: Camera,
        distance: tuple[float, float],
        count: int,
        seed: int = 0,
        *,
        distractors: Sequence[Part] = (),
        layout: Literal["pile", "spread"] = "pile",
        colour: bool = False,
        finish: str = "any",
        errors: SystematicErrors = NO_ERRORS,
        wear: bool = False,
    ) -> None:
        if not parts:
            raise InputError("parts is empty. A simulated bin needs at least one part.")
        if count < 0:
            raise InputError(f"count ({count}) must be 0 or more.")
        if not 0 < distance[0] <= distance[1]:
            raise InputError(f"distance {distance} must be (MIN, MAX) in metres, with 0 < MIN <= MAX.")
        self._rng, self._noise_rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
        self._distance_range = distance
        self._layout = layout
        self._channel_count = 3 if colour else 1
        self._wear = wear
        self._lens_from_camera = camera.lens_from_camera
        self._lens = SimulatedLens.from_camera(camera, errors)
        self.sensor = Sensor.sample_random(self._rng)

        self._instances = self._make_objects([parts[i % len(parts)] for i in range(count)], finish, 1 + errors.size)
        self._distractors = self._make_objects(distractors, finish, 1.0)
        self._build_bin(max(part.diameter for part in (*parts, *distractors)))
        self._build_environment()
        if wear:
            self.sensor = replace(self.sensor, sharpening=self._rng.uniform(*WEAR_SHARPENING_RANGE))
        self._highlight_level = self._rng.uniform(*HIGHLIGHT_LEVEL_RANGE)
        self._gain: float | None = None  # Set by the first image, then constant.
        self.shake()

    @property
    def truth(self) -> tuple[GroundTruthInstance, ...]:
        """The instances in the bin, in the home frame."""
        if self._truth is None:
            self._truth = self.compute_ground_truth(Pose.identity())
        return self._truth

    @property
    def geometry(self) -> Bin:
        """The floor and walls, in the home frame."""
        x, y = self._floor_size.tolist()
        height, thickness = self._wall_size
        return Bin(self.camera_from_bin, (x, y), height, wall_thickness=thickness)

    def compute_ground_truth(self, camera_pose: Pose) -> tuple[GroundTruthInstance, ...]:
        """Return the instances in the frame of the camera at `camera_pose`."""
        camera_from_bin = camera_pose.inverse() @ self.camera_from_bin
        lens_from_bin = self._lens_from_camera @ camera_from_bin
        visible_counts = count_visible_pixels(self._get_scene().mesh, lens_from_bin, self._lens)
        ground_truth = []
        for index, instance in enumerate(self._instances):
            bin_from_part = self._object_poses[index]
            total_count = count_unoccluded_pixels(instance.body.mesh, lens_from_bin @ bin_from_part, self._lens.pinhole)
            visible_fraction = min(float(visible_counts[index]) / max(total_count, 1), 1.0)
            camera_from_cad = instance.part.to_cad_pose(camera_from_bin @ bin_from_part)
            ground_truth.append(GroundTruthInstance(instance.part.name, camera_from_cad, visible_fraction))
        return tuple(ground_truth)

    def photograph(self, camera_pose: Pose | None = None) -> UInt8Array:
        """Render a grey (height, width) or BGR image. While nothing moves, only the noise is recomputed."""
        lens_from_bin = self._lens_from_camera @ (camera_pose or Pose.identity()).inverse() @ self.camera_from_bin
        cache_key = lens_from_bin.rotation.tobytes() + lens_from_bin.translation.tobytes()
        if self._cached_render is None or self._cached_render[0] != cache_key:
            radiance = self._lens.distort_image(self._get_scene().render_radiance(lens_from_bin, self._lens.pinhole))
            self._cached_render = cache_key, self.sensor.apply_blur(radiance)
            if self._gain is None:
                self._gain = self._highlight_level / max(float(np.percentile(radiance[::4, ::4], 99.5)), 1e-3)
        assert self._gain is not None
        image = self.sensor.expose_image(self._cached_render[1], self._gain, self._noise_rng)
        return image if self._channel_count == 3 else image[..., 0]

    def measure_depth(self, camera_pose: Pose | None = None) -> Float32Array:
        """Render a noisy depth image (height, width): z in metres in the camera's frame, and 0 where it is invalid."""
        lens_from_bin = self._lens_from_camera @ (camera_pose or Pose.identity()).inverse() @ self.camera_from_bin
        inverse_depth, _ = render_inverse_depth(self._get_scene().mesh, lens_from_bin, self._lens.pinhole)
        depth = self._lens.convert_inverse_depth(inverse_depth, self._lens_from_camera.inverse())
        return add_depth_noise(depth, self._noise_rng)

    def remove(self, index: int) -> None:
        """Remove `truth[index]`. The other instances keep their poses."""
        index = range(len(self._instances))[index]  # A negative index must not count the distractors' poses.
        del self._instances[index]
        del self._object_poses[index]
        del self._drop_ranks[index]
        self._clear_caches()

    def settle(self) -> None:
        """Let the objects that `remove` has left without support come to rest."""
        height_map = HeightMap(self._floor_size)
        objects = self._instances + self._distractors
        for index in np.argsort(self._drop_ranks):
            body = objects[index].body
            self._object_poses[index] = height_map.settle_body(body, self._object_poses[index], self._rng)
            height_map.add_body(body, self._object_poses[index])
        self._clear_caches()

    def shake(self) -> None:
        """Drop all objects into the empty bin again, in random order."""
        height_map = HeightMap(self._floor_size)
        objects = self._instances + self._distractors
        poses = {}
        drop_order = self._rng.permutation(len(objects))
        self._drop_ranks = np.argsort(drop_order).tolist()
        for index in drop_order:
            poses[index] = self._sample_resting_pose(height_map, objects[index].body)
            height_map.add_body(objects[index].body, poses[index])
        self._object_poses = [poses[index] for index in sorted(poses)]  # bin_from_part
        self._clear_caches()

    def _clear_caches(self) -> None:
        self._scene = None
        self._truth = None
        self._cached_render = None

    def _sample_resting_pose(self, height_map: HeightMap, body: RigidBody) -> Pose:
        """Return the first drop within the distance range (and on the floor, for "spread"), or else the closest."""
        min_distance, max_distance = self._distance_range
        attempts = []
        for _ in range(MAX_DROP_ATTEMPTS):
            bin_from_part = height_map.drop_body(body, self._rng)
            distance = float(np.linalg.norm(self.camera_from_bin.apply(bin_from_part.translation)))
            range_violation = max(min_distance - distance, distance - max_distance, 0)
            floor_clearance = bin_from_part.apply(body.contact_points)[:, 2].min()
            violates_layout = floor_clearance > body.radius / 10 and self._layout == "spread"
            attempts.append((range_violation, violates_layout, bin_from_part))
            if not range_violation and not violates_layout:
                break
        return min(attempts, key=lambda attempt: attempt[:2])[2]

    def _get_scene(self) -> Scene:
        if self._scene is None:
            objects = self._instances + self._distractors
            meshes = [*(item.body.mesh for item in objects), self._walls]
            materials = [*(item.material for item in objects), self._wall_material, self._table_material]
            self._scene = Scene(self._environment, meshes, [*self._object_poses, Pose.identity()], materials)
        return self._scene

    def _make_objects(self, parts: Sequence[Part], finish: str, scale: float) -> list[_SceneObject]:
        """Instances of one part share a body and a tint, and differ slightly in reflectance."""
        prototypes: dict[int, tuple[RigidBody, Material]] = {}
        objects = []
        for part in parts:
            if id(part) not in prototypes:
                body = self._make_body(part, scale)
                prototypes[id(part)] = body, self._sample_material(finish, tinted=part.colours is None)
            body, material = prototypes[id(part)]
            reflectance = material.reflectance * np.exp(self._rng.normal(0, REFLECTANCE_LOG_SIGMA, 3))
            objects.append(_SceneObject(part, body, Material(reflectance, material.tint)))
        return objects

    def _make_body(self, part: Part, scale: float) -> RigidBody:
        points = scale * np.vstack([part.vertices, part.hull])
        if self._wear:
            meters_per_pixel = float(np.mean(self._distance_range) / self._lens.pinhole.focal)
            rms_displacement = self._rng.uniform(*DEFORMATION_RANGE_PX) * meters_per_pixel
            points = deform_vertices(points, part.diameter, rms_displacement, self._rng)
        vertices, hull = np.split(points, [len(part.vertices)])
        return RigidBody.from_mesh(make_render_mesh(vertices, part.faces, part.colours), hull)

    def _sample_material(self, finish: str, tinted: bool = True) -> Material:
        tint = self._rng.uniform(0.3, 1, 3)[: self._channel_count]
        return Material(sample_material(finish, self._rng), tint / tint.max() if tinted else np.ones_like(tint))

    def _build_bin(self, diameter: float) -> None:
        """Set the bin's size, pose and walls for parts of up to `diameter` metres."""
        pinhole = self._lens.pinhole
        view_size_at_1_m = np.minimum(np.array([pinhole.width, pinhole.height]) / pinhole.focal, 1.0)
        floor_size = MAX_VIEW_FRACTION * float(np.mean(self._distance_range)) * view_size_at_1_m
        if self._layout == "pile":
            area = PILE_AREA_SQUARE_DIAMETERS * max(len(self._instances) + len(self._distractors), 8)
            floor_size = np.minimum(floor_size, np.sqrt(area) * diameter * PILE_BIN_SIDE_FACTORS)
        self._floor_size = np.maximum(floor_size, 1.6 * diameter)
        lens_from_bin = _sample_bin_pose(
            self._floor_size, diameter, self._distance_range, pinhole, self._wear, self._rng
        )
        self.camera_from_bin = self._lens_from_camera.inverse() @ lens_from_bin
        has_low_walls = self._wear and self._layout == "spread"
        wall_height = (WEAR_SPREAD_WALL_HEIGHT_DIAMETERS if has_low_walls else WALL_HEIGHT_DIAMETERS) * diameter
        self._wall_size = wall_height, WALL_THICKNESS_DIAMETERS * diameter
        self._walls = make_bin_walls(self._floor_size, *self._wall_size)

    def _build_environment(self) -> None:
        """Sample the textures, the lighting, and the materials of the walls and the table."""
        pinhole = self._lens.pinhole
        distance = float(np.mean(self._distance_range))
        texture_width = distance * min(pinhole.width / pinhole.focal, 1.0) * 1.2
        if self._wear:
            table_texture = make_cluttered_table_texture(texture_width, self._channel_count, self._rng)
        else:
            table_texture = make_plain_table_texture(texture_width, self._rng)
        self._environment = Environment.sample(make_table(4 * distance), table_texture, distance, self._rng)
        if self._wear:
            self._environment = replace(self._environment, object_texture=make_part_texture(texture_width, self._rng))
        self._wall_material = self._sample_material("matte")
        self._table_material = self._sample_material("matte")
        for material in (self._wall_material, self._table_material):
            material.reflectance[0] = self._rng.uniform(0.08, 0.45)  # diffuse albedo


def _sample_bin_pose(
    floor_size: FloatArray,
    diameter: float,
    distance_range: tuple[float, float],
    pinhole: Pinhole,
    oblique: bool,
    rng: np.random.Generator,
) -> Pose:
    """Sample lens_from_bin on the image center's ray, with a tilt and depth that keep the pile in `distance_range`."""
    max_offset = max(float(np.linalg.norm(floor_size) - diameter) / 2, 1e-6)  # Of a part from the floor's center.
    min_depth = distance_range[0] + diameter
    max_depth = np.sqrt(max(distance_range[1] ** 2 - max_offset**2, 0))
    tilt = rng.uniform(0, np.clip((max_depth - min_depth) / (2 * max_offset), 0, MAX_CAMERA_TILT_RAD))
    depth = float(np.mean(distance_range)) + 0.2 * diameter
    if oblique:
        tilt = rng.uniform(*WEAR_CAMERA_TILT_RANGE_RAD)
    elif min_depth < max_depth:
        depth = min_depth + tilt * max_offset + (max_depth - min_depth - 2 * tilt * max_offset) * rng.uniform(0.4, 1)
    azimuth = rng.uniform(0, 2 * np.pi)
    rotation = Rotation.from_rotvec([tilt * np.cos(azimuth), tilt * np.sin(azimuth), rng.normal(0, 0.06)]).as_matrix()
    ray = np.array([(pinhole.width - 1) / 2 - pinhole.cx, (pinhole.height - 1) / 2 - pinhole.cy, pinhole.focal])
    ray /= np.linalg.norm(ray)
    return Pose(make_rotation_to_z(ray).T @ rotation @ np.diag([1.0, -1.0, -1.0]), depth * ray)
