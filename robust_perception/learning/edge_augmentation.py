"""Random augmented crops of the training views. All operations stay on the device, so a CUDA graph can replay them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from robust_perception.learning.edge_scenes import SHADING_CHANNEL, VALIDITY_CHANNEL, TrainingView
from robust_perception.segmentation import edge_network_inputs as inputs

WARP_PROBABILITY = 0.6  # Other crops are only flipped and transposed, which preserves the pixel noise.
STEP_RANGE_PX = (0.8, 1.6)  # Source pixels per pixel of a warped crop.
DEPTH_PROBABILITY = 0.6  # Of a view with depth, that both are used.
SHADING_PROBABILITY = 0.2  # Of a view with depth, that its shading replaces the photograph.
DEPTH_MISALIGNMENT_SIGMA_PX = 0.8
RIDGE_SIGMA_PX = 0.7


class Batch(NamedTuple):
    planes: Tensor  # (n, INPUT_PLANE_COUNT, size / 2, size / 2)
    ridges: Tensor  # (n, 1, size, size) a Gaussian of the distance from the nearest edge
    directions: Tensor  # (n, DIRECTION_PLANE_COUNT, size, size) of that edge
    weights: Tensor  # (n, 1, size, size) 0 outside the view, else 1


class CropSampler:
    """Holds all `views`, which have one size, on `device`."""

    def __init__(self, views: list[TrainingView], device: str, batch_size: int, crop_size_px: int) -> None:
        self._crop_size = crop_size_px
        self._view_count = len(views)
        self._height, self._width = views[0].log_depth.shape
        self._batch_size = batch_size
        self._device = device
        self._has_depth = torch.tensor([bool(view.channels[..., VALIDITY_CHANNEL].any()) for view in views]).to(device)
        self._channels, self._log_depths, self._labels = (
            torch.stack([torch.from_numpy(view[field]).to(device) for view in views]).flatten(0, 2)
            for field in range(3)
        )

    def sample_batch(self) -> Batch:
        is_warped = self._draw_flags(WARP_PROBABILITY)
        step = (self._draw_uniform(math.log(STEP_RANGE_PX[0]), math.log(STEP_RANGE_PX[1])) * is_warped).exp()
        quarter_turns = self._draw_uniform(0, 4)
        angle = math.pi / 2 * torch.where(is_warped, quarter_turns, quarter_turns.floor())
        mirror = 1 - 2 * self._draw_flags(0.5).float()
        grid = torch.arange(self._crop_size, device=self._device) - self._crop_size // 2
        x, y = mirror * step * grid, step * grid[:, None]
        u = (self._draw_uniform(0.17, 0.83) * self._width).round() + angle.cos() * x - angle.sin() * y
        v = (self._draw_uniform(0.2, 0.8) * self._height).round() + angle.sin() * x + angle.cos() * y
        weights = (u >= 0) & (u <= self._width - 1) & (v >= 0) & (v <= self._height - 1)
        view_indices = torch.randint(self._view_count, (self._batch_size, 1, 1, 1), device=self._device)

        channels = self._interpolate(self._channels, view_indices, u, v)
        mode = self._draw_uniform(0, 1) + ~self._has_depth[view_indices]
        is_shading = mode < SHADING_PROBABILITY
        image = torch.where(is_shading, channels[:, SHADING_CHANNEL, None], self._augment_image(channels[:, :3]))
        shift_u, shift_v = (DEPTH_MISALIGNMENT_SIGMA_PX * torch.randn_like(mode) * ~is_shading for _ in range(2))
        log_depth = self._interpolate(self._log_depths[:, None], view_indices, u + shift_u, v + shift_v) / step
        has_depth = mode < SHADING_PROBABILITY + DEPTH_PROBABILITY
        depth_planes = compute_depth_planes(log_depth, channels[:, VALIDITY_CHANNEL, None]) * has_depth
        planes = torch.cat([compute_image_planes(image.round()), depth_planes], 1)

        distances, normal_angles, is_outline = self._gather(self._labels, view_indices, u.round(), v.round()).split(
            1, 1
        )
        distances = distances + normal_angles.cos() * (u - u.round()) + normal_angles.sin() * (v - v.round())
        ridges = (-0.5 * (distances / (step * RIDGE_SIGMA_PX)).square()).exp()
        cosines, sines = mirror * (normal_angles - angle).cos(), (normal_angles - angle).sin()
        directions = [cosines.square() - sines.square(), 2 * cosines * sines, is_outline * cosines, is_outline * sines]
        return Batch(planes, ridges, torch.cat(directions, 1), weights.float())

    def _draw_uniform(self, low: float, high: float, channel_count: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self._batch_size, channel_count, 1, 1, device=self._device)

    def _draw_flags(self, probability: float) -> Tensor:
        return self._draw_uniform(0, 1) < probability

    def _gather(self, table: Tensor, view_indices: Tensor, u: Tensor, v: Tensor) -> Tensor:
        """Read `table` (pixels, channels) at the integer coordinates `u`, `v`, with a replicated border."""
        rows = view_indices * self._height + v.clamp(0, self._height - 1).long()
        indices = rows * self._width + u.clamp(0, self._width - 1).long()
        values = table.index_select(0, indices.flatten()).view(self._batch_size, self._crop_size, self._crop_size, -1)
        return values.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)

    def _interpolate(self, table: Tensor, view_indices: Tensor, u: Tensor, v: Tensor) -> Tensor:
        left, top = u.floor(), v.floor()
        upper, lower = (
            self._gather(table, view_indices, left, row).lerp(
                self._gather(table, view_indices, left + 1, row), u - left
            )
            for row in (top, top + 1)
        )
        return upper.lerp(lower, v - top)

    def _augment_image(self, image: Tensor) -> Tensor:
        """Vary the colour, tone curve, sharpness and noise of `image` (n, 3, size, size), in grey levels."""
        image = image / 255
        is_gray = (image[:, :1] - image[:, 2:]).abs().amax((2, 3), keepdim=True) < 1e-3
        image = torch.where(self._draw_flags(0.5), image.flip(1), image)
        image = torch.where(self._draw_flags(0.4), image.roll(1, 1), image)
        is_gray = is_gray | self._draw_flags(0.1)
        image = image.mean(1, keepdim=True).lerp(image, self._draw_uniform(0.3, 1.3) * ~is_gray)
        is_tinted = ~is_gray | self._draw_flags(0.25)
        image = image * (self._draw_uniform(-0.15, 0.15, 3) * is_tinted + self._draw_uniform(-0.6, 0.3)).exp()
        image = image.clamp(1e-4, 1) ** self._draw_uniform(-0.4, 0.35).exp()
        image = image + self._draw_uniform(-0.03, 0.12) * self._draw_flags(0.3) * (1 - image)
        noise = torch.randn_like(image)
        noise = noise[:, :1].lerp(noise, self._draw_uniform(0, 1) * is_tinted)
        noise_sigma = self._draw_uniform(math.log(0.001), math.log(0.02)).exp()
        image = image + noise * noise_sigma * self._draw_flags(0.5)
        blur = self._draw_uniform(-1, 1) * self._draw_flags(0.35)  # Negative values sharpen.
        return 255 * image.lerp(_compute_window_mean(image, 3), blur).clamp(0, 1)


def compute_image_planes(image: Tensor) -> Tensor:
    """The batched form of the image planes of `compute_network_inputs`. `image` is (n, 3, height, width) BGR."""
    gray = sum(weight * image[:, index, None] for index, weight in enumerate(inputs.GRAY_WEIGHTS))
    luminances = functional.pixel_unshuffle((torch.as_tensor(gray).round() + inputs.BLACK_OFFSET).log(), 2)
    mean = _compute_window_mean(luminances.mean(1, keepdim=True), inputs.MEAN_WINDOW_CELLS)
    luminances = luminances - mean
    contrast = _compute_window_mean(luminances.abs().mean(1, keepdim=True), inputs.CONTRAST_WINDOW_CELLS)
    luminances = luminances / (contrast + inputs.MIN_CONTRAST) + inputs.LEVEL_GAIN * (mean - inputs.NOMINAL_LOG_LEVEL)
    colors = ((functional.avg_pool2d(image, 2) + 0.5).floor() + inputs.BLACK_OFFSET).log()
    return torch.cat([luminances, inputs.CHROMINANCE_GAIN * (colors[:, ::2] - colors[:, 1:2])], 1)


def compute_depth_planes(log_depth: Tensor, validity: Tensor) -> Tensor:
    """The batched form of the depth planes of `compute_network_inputs`."""
    surface = functional.pad(functional.avg_pool2d(log_depth, 2), (1, 1, 1, 1), "reflect")
    differences = [surface[..., 1:-1, 2:] - surface[..., 1:-1, :-2], surface[..., 2:, 1:-1] - surface[..., :-2, 1:-1]]
    slopes = torch.cat(differences, 1) / 4
    slopes = inputs.SLOPE_LIMIT * slopes / (slopes.abs() + inputs.SLOPE_LIMIT)
    return slopes.masked_fill(functional.avg_pool2d(validity, 2) < 0.4, inputs.HOLE_VALUE)


def _compute_window_mean(planes: Tensor, size: int) -> Tensor:
    padded = functional.pad(planes, (size // 2,) * 4, "replicate")
    height, width = planes.shape[2:]
    rows = torch.stack([padded[..., offset : offset + height, :] for offset in range(size)]).mean(0)
    return torch.stack([rows[..., offset : offset + width] for offset in range(size)]).mean(0)
