"""Runs the pixel functions on one scene."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int16Array, UInt8Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.simulation.path_tracing.backend import (
    check_device,
    copy_to_device,
    copy_to_host,
    run_pixel_function,
)
from robust_perception.simulation.path_tracing.denoising import denoise_pixel
from robust_perception.simulation.path_tracing.ground_truth import render_geometry_pixel, render_silhouette_pixel
from robust_perception.simulation.path_tracing.integrator import CHANNEL_COUNT, VARIANCE, render_radiance_pixel
from robust_perception.simulation.path_tracing.records import VIEW_DTYPE, RecordArray
from robust_perception.simulation.path_tracing.scene import Lighting, SceneObject, upload_scene

BOUNCE_COUNT = 5
SILHOUETTE_GRID_SIZE = 128  # rays along each side of an object's bounding rectangle


class Viewpoint(NamedTuple):
    pinhole: Pinhole
    world_from_camera: Pose


class Renderer:
    """The objects of a scene, uploaded to `device`."""

    def __init__(self, objects: Sequence[SceneObject], textures: UInt8Array, device: str) -> None:
        check_device(device)
        self._objects = objects
        self._device = device
        self._buffers = upload_scene(objects, textures, device)

    def render_radiance(
        self,
        viewpoint: Viewpoint,
        lighting: Lighting,
        sample_count: int,
        seed: int,
        bounce_count: int = BOUNCE_COUNT,
        denoising_strides: Sequence[int] = (),
    ) -> Float32Array:
        """The (height, width, 3) BGR radiance, after one pass of the denoiser for each of `denoising_strides`."""
        views = _pack_view(viewpoint)
        views["ambient"] = lighting.ambient
        views["ambient_contrast"] = lighting.ambient_contrast
        views["ambient_offset"] = lighting.ambient_offset
        views["seed"] = seed
        views["sample_count"] = sample_count
        views["bounce_count"] = bounce_count
        lamps = lighting.lamps.copy()
        is_on_camera = np.array(lighting.is_on_camera)
        lamps["position"][is_on_camera] = viewpoint.world_from_camera.apply(lamps["position"][is_on_camera])
        size = (viewpoint.pinhole.height, viewpoint.pinhole.width)
        arguments = (self._buffers, copy_to_device(views, self._device), copy_to_device(lamps, self._device))
        image = guides = run_pixel_function(render_radiance_pixel, (*size, CHANNEL_COUNT), self._device, *arguments)
        for stride in denoising_strides:
            image = run_pixel_function(denoise_pixel, (*size, VARIANCE + 1), self._device, image, guides, stride)
        return np.nan_to_num(copy_to_host(image)[..., :3], posinf=0.0)

    def render_geometry(self, viewpoint: Viewpoint) -> tuple[Float32Array, Int16Array]:
        """The depth (0 for no hit) and the object index (-1 for no hit) at each pixel's center."""
        shape = (viewpoint.pinhole.height, viewpoint.pinhole.width, 2)
        views = copy_to_device(_pack_view(viewpoint), self._device)
        output = copy_to_host(run_pixel_function(render_geometry_pixel, shape, self._device, self._buffers, views))
        return output[..., 0].copy(), output[..., 1].astype(np.int16)

    def measure_silhouette_areas(self, viewpoint: Viewpoint, object_count: int) -> FloatArray:
        """The pixels that each of the first `object_count` objects would cover alone, in an unbounded image."""
        if object_count == 0:
            return np.zeros(0)
        pinhole = viewpoint.pinhole
        camera_from_world = viewpoint.world_from_camera.inverse()
        steps = (np.arange(SILHOUETTE_GRID_SIZE) + 0.5) / SILHOUETTE_GRID_SIZE
        unit_grid = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        grids = np.empty((object_count, len(unit_grid), 2), np.float32)
        rectangle_areas = np.empty(object_count)
        for index, scene_object in enumerate(self._objects[:object_count]):
            points = (camera_from_world @ scene_object.world_from_mesh).apply(scene_object.mesh.render_mesh.vertices)
            pixels = pinhole.focal * points[:, :2] / points[:, 2:].clip(1e-6) + [pinhole.cx, pinhole.cy]
            extent = np.ptp(pixels, axis=0)
            grids[index] = pixels.min(0) + unit_grid * extent
            rectangle_areas[index] = extent.prod()
        arguments = (copy_to_device(_pack_view(viewpoint), self._device), copy_to_device(grids, self._device))
        shape = (object_count, len(unit_grid), 1)
        hits = copy_to_host(run_pixel_function(render_silhouette_pixel, shape, self._device, self._buffers, *arguments))
        return np.asarray(rectangle_areas * hits.mean((1, 2)))


def _pack_view(viewpoint: Viewpoint) -> RecordArray:
    views = np.zeros(1, VIEW_DTYPE)
    views["translation"] = viewpoint.world_from_camera.translation
    views["rotation"] = viewpoint.world_from_camera.rotation
    views["focal"] = viewpoint.pinhole.focal
    views["cx"] = viewpoint.pinhole.cx
    views["cy"] = viewpoint.pinhole.cy
    return views
