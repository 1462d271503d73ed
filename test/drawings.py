"""Synthetic images whose edges are known in closed form."""

import numpy as np
from scipy.special import ndtr

BLUR_SIGMA_PX = 0.8


def make_pixel_grid(size):
    """Return the (size, size) u and v coordinates of every pixel."""
    return np.meshgrid(np.arange(size, dtype=float), np.arange(size, dtype=float))


def draw_half_plane(size, point, angle):
    """Draw a step from 0 to 1 across the line through `point` whose normal is at `angle` radians."""
    u, v = make_pixel_grid(size)
    return ndtr(((u - point[0]) * np.cos(angle) + (v - point[1]) * np.sin(angle)) / BLUR_SIGMA_PX)


def draw_disc(size, center, radius):
    u, v = make_pixel_grid(size)
    return ndtr((radius - np.hypot(u - center[0], v - center[1])) / BLUR_SIGMA_PX)


def draw_polygon(size, corners):
    """Draw a convex polygon whose `corners` (n, 2) are in clockwise order in the image."""
    sides = np.roll(corners, -1, axis=0) - corners
    angles = np.arctan2(sides[:, 0], -sides[:, 1])
    half_planes = [draw_half_plane(size, corner, angle) for corner, angle in zip(corners, angles, strict=True)]
    return np.prod(half_planes, axis=0)


def quantize_image(intensities, noise_sigma=0.0, rng=None):
    """Add Gaussian noise to `intensities` and return an 8-bit (height, width, channels) image."""
    noisy = intensities + (rng or np.random.default_rng(0)).normal(0, noise_sigma, intensities.shape)
    return np.rint(noisy).clip(0, 255).astype(np.uint8).reshape(*intensities.shape[:2], -1)
