"""A scene to be path-traced, and its buffers on a device. The world's origin is the floor's center, and z is up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import FloatArray, UInt8Array
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.path_tracing.backend import copy_to_device
from robust_perception.simulation.path_tracing.records import (
    INSTANCE_DTYPE,
    MATERIAL_DTYPE,
    Record,
    RecordArray,
    SceneBuffers,
)
from robust_perception.simulation.path_tracing.traced_mesh import TracedMesh


@dataclass(frozen=True, eq=False)
class SceneObject:
    role: str  # "target", "look_alike", "distractor", "bin" or "floor"
    mesh: TracedMesh
    world_from_mesh: Pose
    material: Record
    part_seed: int | None = None
    look_alike_kind: str | None = None
    deviation: float = 0.0  # RMS bending, in metres


@dataclass(frozen=True, eq=False)
class Lighting:
    """Spherical lamps and an environment. Colors are BGR."""

    lamps: RecordArray
    is_on_camera: Sequence[bool]  # for each lamp: whether its position is in the camera frame, not the world frame
    ambient: FloatArray
    ambient_contrast: float = 0.0
    ambient_offset: float = 0.0  # selects the environment's pattern


@dataclass(frozen=True, eq=False)
class PathTracingScene:
    seed: int  # of the Monte Carlo samples, the sensors and the errors of the camera poses
    kind: str
    finish: str
    edge_rounding: str
    edge_radius: float
    diameter: float  # of the target part
    cad_mesh: TracedMesh
    objects: tuple[SceneObject, ...]
    textures: UInt8Array
    lighting: Lighting
    bin_size: tuple[float, float, float] | None  # inner x, y and height
    camera: Camera  # as reported
    true_pinhole: Pinhole
    world_from_cameras: tuple[Pose, ...]  # true
    is_color: bool
    depth_sensor: str
    calibration_errors: bool


def upload_scene(objects: Sequence[SceneObject], textures: UInt8Array, device: str) -> SceneBuffers:
    """Concatenate the distinct meshes of `objects`, and copy everything to `device`."""
    meshes = list(dict.fromkeys(scene_object.mesh for scene_object in objects))
    node_arrays = [nodes for mesh in meshes for nodes in (mesh.nodes, mesh.crease_nodes)]
    first_nodes = np.cumsum([0, *map(len, node_arrays)])
    first_triangles = np.cumsum([0, *(len(mesh.triangles) for mesh in meshes)])
    first_creases = np.cumsum([0, *(len(mesh.creases) for mesh in meshes)])
    instances = np.zeros(len(objects), INSTANCE_DTYPE)
    for instance, scene_object in zip(instances, objects, strict=True):
        mesh = scene_object.mesh
        index = meshes.index(mesh)
        instance["translation"] = scene_object.world_from_mesh.translation
        instance["rotation"] = scene_object.world_from_mesh.rotation
        instance["radius"] = 1.002 * mesh.radius
        instance["first_node"] = first_nodes[2 * index]
        instance["first_triangle"] = first_triangles[index]
        instance["first_crease_node"] = first_nodes[2 * index + 1]
        instance["first_crease"] = first_creases[index] if len(mesh.creases) else -1
    arrays = (
        _concatenate_records(node_arrays),
        _concatenate_records([mesh.triangles for mesh in meshes]),
        _concatenate_records([mesh.creases for mesh in meshes]),
        instances,
        np.array([scene_object.material for scene_object in objects], MATERIAL_DTYPE),
        textures,
    )
    return SceneBuffers(*(copy_to_device(array, device) for array in arrays))


def _concatenate_records(arrays: Sequence[RecordArray]) -> RecordArray:
    """Concatenate, with one padding record so that no device allocation is empty."""
    dtype = arrays[0].dtype
    return np.concatenate([array.view(np.uint8) for array in (*arrays, np.zeros(1, dtype))]).view(dtype)
