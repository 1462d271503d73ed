"""Photographs and depth images of a generated scene, with their ground truth."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import Float32Array, FloatArray, Int16Array, Int32Array, IntArray, UInt8Array
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.path_tracing.depth_sensors import ActiveStereoSensor, StructuredLightSensor
from robust_perception.simulation.path_tracing.image_sensor import ImageSensor
from robust_perception.simulation.path_tracing.renderer import Renderer, Viewpoint
from robust_perception.simulation.path_tracing.scene import PathTracingScene

PART_ROLES = ("target", "look_alike", "distractor")
CAMERA_POSITION_SIGMA_M = 0.0005  # the defaults of hand_eye_sigma_mm and hand_eye_sigma_deg
CAMERA_ROTATION_SIGMA_RAD = np.radians(0.05)
DEPTH_SCALE_SIGMA = 0.002
MIN_DEPTH_DIFFERENCE_DIAMETERS = 0.015  # for a pixel to tell a look-alike from the target
MIN_SINGLE_PASS_SAMPLE_COUNT = 24  # with fewer samples, the denoiser makes a second, wider pass


@dataclass(frozen=True, eq=False)
class RenderedObject:
    role: str  # one of PART_ROLES, "bin" or "floor"
    vertices: FloatArray  # as manufactured, but without edge rounding; a target has the faces of its CAD mesh
    faces: Int32Array
    camera_from_mesh: Pose
    part_seed: int | None  # of the generated part that this is, or is a look-alike of
    look_alike_kind: str | None
    deviation: float  # RMS bending, in metres
    visible_fraction: float  # of a part's silhouette: neither occluded nor outside the image
    differing_pixel_count: int  # at which the depth would change if this look-alike were the target

    @property
    def is_part(self) -> bool:
        return self.role in PART_ROLES

    @property
    def camera_from_part(self) -> Pose:
        """The best rigid pose of the centered CAD mesh. Bent parts and look-alikes are built aligned with it."""
        return self.camera_from_mesh


@dataclass(frozen=True, eq=False)
class RenderedView:
    image: UInt8Array  # (height, width) grey or (height, width, 3) BGR
    camera: Camera  # as reported
    true_pinhole: Pinhole
    depth: Float32Array | None  # the depth sensor's, in metres; 0 where invalid
    depth_sensor: str | None
    true_depth: Float32Array  # of the meshes without edge rounding; 0 where there is none
    instance_map: Int16Array  # indices into `objects`, or -1
    world_from_camera: Pose  # as reported
    true_world_from_camera: Pose
    scene_kind: str
    finish: str
    edge_rounding: str
    edge_radius: float  # of the target, in metres
    bin_size: tuple[float, float, float] | None
    objects: tuple[RenderedObject, ...]  # the parts come first


def render_views(
    scene: PathTracingScene, view_count: int = 1, device: str = "cpu", sample_count: int = 32, with_depth: bool = False
) -> list[RenderedView]:
    """The first `view_count` views of `scene`, with `sample_count` paths a pixel, on the device "cpu" or "cuda"."""
    if not 1 <= view_count <= len(scene.world_from_cameras):
        raise InputError(f"view_count is {view_count}, but must be from 1 to {len(scene.world_from_cameras)}.")
    if sample_count < 1:
        raise InputError(f"sample_count is {sample_count}, but must be at least 1.")
    renderer = Renderer(scene.objects, scene.textures, device)
    return [_render_view(scene, renderer, index, device, sample_count, with_depth) for index in range(view_count)]


def _render_view(
    scene: PathTracingScene, renderer: Renderer, view_index: int, device: str, sample_count: int, with_depth: bool
) -> RenderedView:
    sensor_rng = np.random.default_rng([scene.seed, 0])  # all views share the sensors
    rng = np.random.default_rng([scene.seed, 1 + view_index])
    viewpoint = Viewpoint(scene.true_pinhole, scene.world_from_cameras[view_index])
    true_depth, instance_map = renderer.render_geometry(viewpoint)
    objects = _describe_objects(scene, renderer, viewpoint, (true_depth, instance_map), device)

    strides = (1,) if sample_count >= MIN_SINGLE_PASS_SAMPLE_COUNT else (1, 2)
    seed = int(rng.integers(2**30))
    radiance = renderer.render_radiance(viewpoint, scene.lighting, sample_count, seed, denoising_strides=strides)
    part_mask = (instance_map >= 0) & (instance_map < sum(rendered.is_part for rendered in objects))
    image = ImageSensor.sample_random(scene.is_color, sensor_rng).capture_image(radiance, part_mask, rng)

    error_gain = float(scene.calibration_errors)
    rotation_error = Rotation.from_rotvec(rng.normal(0, error_gain * CAMERA_ROTATION_SIGMA_RAD, 3)).as_matrix()
    pose_error = Pose(rotation_error, rng.normal(0, error_gain * CAMERA_POSITION_SIGMA_M, 3))
    depth = None
    if with_depth:
        distance = float(np.linalg.norm(scene.world_from_cameras[0].translation))
        sensor_type = ActiveStereoSensor if scene.depth_sensor == "stereo" else StructuredLightSensor
        depth = sensor_type.sample_random(distance, sensor_rng).capture_depth(renderer, viewpoint, true_depth, rng)
        depth *= np.float32(sensor_rng.normal(1, error_gain * DEPTH_SCALE_SIGMA))
    return RenderedView(
        image=image,
        camera=scene.camera,
        true_pinhole=scene.true_pinhole,
        depth=depth,
        depth_sensor=scene.depth_sensor if with_depth else None,
        true_depth=true_depth,
        instance_map=instance_map,
        world_from_camera=viewpoint.world_from_camera @ pose_error,
        true_world_from_camera=viewpoint.world_from_camera,
        scene_kind=scene.kind,
        finish=scene.finish,
        edge_rounding=scene.edge_rounding,
        edge_radius=scene.edge_radius,
        bin_size=scene.bin_size,
        objects=objects,
    )


def _describe_objects(
    scene: PathTracingScene,
    renderer: Renderer,
    viewpoint: Viewpoint,
    geometry: tuple[Float32Array, Int16Array],
    device: str,
) -> tuple[RenderedObject, ...]:
    part_count = sum(scene_object.role in PART_ROLES for scene_object in scene.objects)
    visible_areas = np.bincount(geometry[1].ravel() + 1, minlength=part_count + 1)[1 : part_count + 1]
    visible_fractions = np.zeros(len(scene.objects))
    visible_fractions[:part_count] = visible_areas / renderer.measure_silhouette_areas(viewpoint, part_count).clip(1)
    differing_counts = _count_differing_pixels(scene, viewpoint, geometry, device)
    camera_from_world = viewpoint.world_from_camera.inverse()
    return tuple(
        RenderedObject(
            role=scene_object.role,
            vertices=scene_object.mesh.render_mesh.vertices,
            faces=scene_object.mesh.render_mesh.faces,
            camera_from_mesh=camera_from_world @ scene_object.world_from_mesh,
            part_seed=scene_object.part_seed,
            look_alike_kind=scene_object.look_alike_kind,
            deviation=scene_object.deviation,
            visible_fraction=min(float(visible_fractions[index]), 1.0),
            differing_pixel_count=int(differing_counts[index]),
        )
        for index, scene_object in enumerate(scene.objects)
    )


def _count_differing_pixels(
    scene: PathTracingScene, viewpoint: Viewpoint, geometry: tuple[Float32Array, Int16Array], device: str
) -> IntArray:
    """For each object, the pixels whose depth changes when all look-alikes are replaced by the CAD mesh."""
    is_look_alike = np.array([scene_object.role == "look_alike" for scene_object in scene.objects])
    if not is_look_alike.any():
        return np.zeros(len(scene.objects), np.int64)
    objects = [replace(item, mesh=scene.cad_mesh) if item.role == "look_alike" else item for item in scene.objects]
    cad_depth, cad_instance_map = Renderer(objects, scene.textures, device).render_geometry(viewpoint)
    depth, instance_map = geometry
    differs = np.abs(depth - cad_depth) > MIN_DEPTH_DIFFERENCE_DIAMETERS * scene.diameter
    nearer_indices = np.where(depth < cad_depth, instance_map, cad_instance_map)[differs]
    return np.asarray(np.bincount(nearer_indices + 1, minlength=len(objects) + 1)[1:] * is_look_alike)
