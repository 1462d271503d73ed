"""Rectification of a window around one part, so that a tracked frame's cost does not depend on the image's size."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, UInt8Array
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.sensors.depth_image import DepthImage
from robust_perception.sensors.depth_rectification import (
    MAX_INTERPOLATED_SLOPE,
    build_source_maps,
    resample_depth,
    validate_depth,
)
from robust_perception.sensors.depth_shading import render_depth_shading
from robust_perception.sensors.rectification import RectifiedImage, convert_to_uint8
from robust_perception.sensors.view import View

MIN_WINDOW_SIDE_PX = 24  # A smaller window holds no whole strip.
SHADING_NOISE_LEVELS = 45.0  # Of shaded depth, for a depth noise of one pixel width.
INTERPOLATION_MARGIN_PX = 3  # Of cubic interpolation, in rectified pixels.


@dataclass(frozen=True, eq=False)
class Window:
    image: RectifiedImage
    depth: DepthImage | None
    gray: UInt8Array  # (height, width) of `image`


@dataclass(frozen=True, eq=False)
class WindowSource:
    """The pixels of one view, with the rectified grid and the noise of an earlier `frame` of the same camera."""

    frame: PreprocessedFrame
    pixels: UInt8Array | None  # (height, width, 1 or 3)
    depths: Float32Array | None

    @classmethod
    def from_view(cls, view: View, frame: PreprocessedFrame) -> "WindowSource":
        pixels = None if view.image is None else convert_to_uint8(view.image)
        return cls(frame, pixels, None if view.depth is None else validate_depth(view.depth, view.camera))

    def estimate_surface_noise(self) -> float:
        """Return the sigma of a surface's grey levels. Shaded depth is too smooth for the image's own estimate."""
        if self.pixels is not None or self.frame.depth is None:
            return self.frame.refinement_noise_sigma
        return SHADING_NOISE_LEVELS * self.frame.depth.relative_noise * self.frame.depth.pinhole.focal

    def extract_window(self, points: FloatArray, margin_px: float) -> Window | None:
        """Rectify the bounding box of `points` (n, 3), in the rectified frame. None if it is outside the image."""
        grid = self.frame.refinement_image.pinhole
        if points[:, 2].min() <= 0:
            return None
        slopes = points[:, :2] / points[:, 2:]
        (min_x, min_y), (max_x, max_y) = slopes.min(axis=0).tolist(), slopes.max(axis=0).tolist()
        left = max(int(grid.focal * min_x + grid.cx - margin_px), 0)
        top = max(int(grid.focal * min_y + grid.cy - margin_px), 0)
        right = min(int(grid.focal * max_x + grid.cx + margin_px), grid.width)
        bottom = min(int(grid.focal * max_y + grid.cy + margin_px), grid.height)
        if min(right - left, bottom - top) < MIN_WINDOW_SIDE_PX:
            return None
        region = np.s_[top:bottom, left:right]
        pinhole = Pinhole(grid.focal, grid.cx - left, grid.cy - top, right - left, bottom - top)
        depth = self._rectify_depth(region, pinhole)
        if self.pixels is not None:
            pixels, pinhole = self._rectify_pixels(self.pixels, region, pinhole)
        else:
            assert depth is not None
            pixels = render_depth_shading(depth.depths, pinhole)
        mask = self.frame.refinement_image.valid_mask
        image = replace(
            self.frame.refinement_image,
            pixels=np.require(pixels.reshape(pinhole.height, pinhole.width, -1), requirements=["C", "W"]),
            pinhole=pinhole,
            valid_mask=None if mask is None else mask[region].copy(),
        )
        is_color = image.pixels.shape[2] > 1
        gray = (
            np.asarray(cv2.cvtColor(image.pixels, cv2.COLOR_BGR2GRAY), np.uint8) if is_color else image.pixels[:, :, 0]
        )
        return Window(image, depth, gray)

    def _rectify_depth(self, region: tuple[slice, slice], pinhole: Pinhole) -> DepthImage | None:
        if self.depths is None or self.frame.depth is None:
            return None
        depths = resample_depth(self.depths, *self._get_maps(region), MAX_INTERPOLATED_SLOPE / self.frame.camera.focal)
        return DepthImage(depths, pinhole, self.frame.depth.relative_noise)

    def _rectify_pixels(
        self, pixels: UInt8Array, region: tuple[slice, slice], pinhole: Pinhole
    ) -> tuple[UInt8Array, Pinhole]:
        """Return the window's pixels, and their pinhole, which may differ from `pinhole` by a fraction of a pixel."""
        camera = self.frame.camera
        scale = self.frame.refinement_image.scale
        rows, columns = region
        if not (camera.has_distortion or camera.fx != camera.fy or camera.skew):
            left, top = int(columns.start / scale), int(rows.start / scale)
            resized = _resize_image(pixels[top : int(rows.stop / scale), left : int(columns.stop / scale)], scale)
            cx, cy = (camera.cx - left + 0.5) * scale - 0.5, (camera.cy - top + 0.5) * scale - 0.5
            return resized, Pinhole(pinhole.focal, cx, cy, resized.shape[1], resized.shape[0])
        map_u, map_v = (np.nan_to_num(each, copy=False) for each in self._get_maps(region))
        margin = INTERPOLATION_MARGIN_PX / scale
        left = int(np.clip(map_u.min() - margin, 0, camera.width - margin))
        top = int(np.clip(map_v.min() - margin, 0, camera.height - margin))
        right = int(max(float(map_u.max()), left) + margin)
        bottom = int(max(float(map_v.max()), top) + margin)
        resized = _resize_image(pixels[top:bottom, left:right], scale)
        map_u = np.asarray((map_u + (0.5 - left)) * scale - 0.5, np.float32)
        map_v = np.asarray((map_v + (0.5 - top)) * scale - 0.5, np.float32)
        return np.asarray(cv2.remap(resized, map_u, map_v, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)), pinhole

    def _get_maps(self, region: tuple[slice, slice]) -> tuple[Float32Array, Float32Array]:
        map_u, map_v = build_source_maps(self.frame.camera, self.frame.refinement_image.pinhole)
        return map_u[region].copy(), map_v[region].copy()


def _resize_image(pixels: UInt8Array, scale: float) -> UInt8Array:
    if scale == 1:
        return pixels
    return np.asarray(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
