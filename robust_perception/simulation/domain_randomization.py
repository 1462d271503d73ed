"""Domain randomisation for the `wear` option: table clutter, surface texture on parts, and mesh deformation."""

import string

import cv2
import numpy as np

from robust_perception.array_types import FloatArray, UInt8Array
from robust_perception.simulation.environment import TEXTURE_SIZE_TEXELS, AlbedoTexture, make_multiscale_noise

DEFORMATION_RANGE_PX = (0.5, 1.5)  # RMS displacement between a part and its CAD mesh.
DEFORMATION_WAVE_COUNT = 4  # Sinusoids, with wavelengths of about the part's diameter.
WOOD_STROKE_COUNT = 5000
TEXT_CHARACTERS = list(string.ascii_letters + string.digits + "   ")


def deform_vertices(
    vertices: FloatArray, diameter: float, rms_displacement: float, rng: np.random.Generator
) -> FloatArray:
    """Add a smooth, zero-mean displacement field of `rms_displacement` metres to `vertices` (n, 3)."""
    wave_vectors = rng.normal(0, 5 / diameter, (3, DEFORMATION_WAVE_COUNT))
    phases = vertices @ wave_vectors + rng.uniform(0, 2 * np.pi, DEFORMATION_WAVE_COUNT)
    displacements = np.sin(phases) @ rng.normal(size=(DEFORMATION_WAVE_COUNT, 3))
    displacements -= displacements.mean(0)
    return np.asarray(vertices + displacements * rms_displacement / np.sqrt((displacements**2).sum(1).mean()))


def make_cluttered_table_texture(width: float, channel_count: int, rng: np.random.Generator) -> AlbedoTexture:
    """Draw printed sheets and fiducial marker boards on a uniform, chipboard or plank surface, `width` metres wide."""
    canvas = np.full((TEXTURE_SIZE_TEXELS, TEXTURE_SIZE_TEXELS, 3), _sample_color(rng), np.uint8)
    surface_type = ("uniform", "chipboard", "planks")[rng.integers(3)]
    if surface_type == "chipboard":
        _draw_strokes(canvas, WOOD_STROKE_COUNT, (25, 4), np.pi, rng)
    elif surface_type == "planks":
        _draw_strokes(canvas, WOOD_STROKE_COUNT, (300, 1), 0.02, rng)
    for _ in range(rng.integers(2, 9)):
        patch = _make_marker_board(rng) if rng.random() < 0.35 else _make_printed_sheet(rng)
        _paste_patch(canvas, patch, rng)
    linear = (cv2.GaussianBlur(canvas, (3, 3), 0.6) / np.float32(255)) ** 2
    factors = 3 * linear * make_multiscale_noise(0.1, rng)[..., None] + 0.05
    return AlbedoTexture(factors if channel_count == 3 else factors.mean(2, keepdims=True), width)


def make_part_texture(width: float, rng: np.random.Generator) -> AlbedoTexture:
    """Draw stains, scratches and small text on a grey texture, `width` metres wide."""
    canvas = np.full((TEXTURE_SIZE_TEXELS, TEXTURE_SIZE_TEXELS, 3), 200, np.uint8)
    _draw_strokes(canvas, int(rng.integers(100, 1200)), (12, 1), np.pi, rng)
    _draw_random_text(canvas, int(rng.integers(10, 90)), (0.25, 0.6), rng)
    factors = canvas.mean(2) / 200 * make_multiscale_noise(rng.uniform(0.05, 0.3), rng)
    return AlbedoTexture(factors[..., None], width)


def _sample_color(rng: np.random.Generator) -> tuple[float, ...]:
    return tuple(np.clip(rng.uniform(30, 240) + rng.normal(0, 35, 3), 10, 255).tolist())


def _draw_strokes(
    canvas: UInt8Array, count: int, max_size: tuple[int, int], angle_tolerance: float, rng: np.random.Generator
) -> None:
    """Draw `count` lines in shades of the background colour, within `angle_tolerance` radians of one direction.

    `max_size` is the maximum (length, thickness) in texels.
    """
    max_length, max_thickness = max_size
    background = canvas[0, 0].astype(float)
    angles = rng.uniform(0, np.pi) + rng.uniform(-angle_tolerance, angle_tolerance, count)
    starts = rng.uniform(0, TEXTURE_SIZE_TEXELS, (count, 2))
    ends = starts + np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0, max_length, (count, 1))
    for start, end in zip(starts.astype(int).tolist(), ends.astype(int).tolist(), strict=True):
        color = (background * np.exp(rng.normal(-0.05, 0.2))).tolist()
        cv2.line(canvas, start, end, color, int(rng.integers(max_thickness)) + 1, cv2.LINE_AA)


def _draw_random_text(
    canvas: UInt8Array, count: int, font_scale_range: tuple[float, float], rng: np.random.Generator
) -> None:
    for origin in (rng.random((count, 2)) * canvas.shape[1::-1]).astype(int).tolist():
        text = "".join(rng.choice(TEXT_CHARACTERS, rng.integers(2, 12)))
        font_scale = rng.uniform(*font_scale_range)
        font = int(rng.integers(5))
        cv2.putText(canvas, text, origin, font, font_scale, _sample_color(rng), 1 + int(1.5 * font_scale), cv2.LINE_AA)


def _make_printed_sheet(rng: np.random.Generator) -> UInt8Array:
    """Return a BGR patch with random rectangles, ellipses and text."""
    height, width = rng.integers(120, 420, 2)
    sheet = np.full((height, width, 3), _sample_color(rng), np.uint8)
    shapes = rng.random((rng.integers(3, 14), 4)) * [width, height, 70, 70]
    for x, y, radius_x, radius_y in shapes.astype(int).tolist():
        thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 2, 5]))
        is_rectangle = rng.random() < 0.5
        color = _sample_color(rng)
        if is_rectangle:
            cv2.rectangle(sheet, (x - radius_x, y - radius_y), (x + radius_x, y + radius_y), color, thickness)
        else:
            cv2.ellipse(sheet, (x, y), (radius_x, radius_y), 0, 0, 360, color, thickness, cv2.LINE_AA)
    _draw_random_text(sheet, int(rng.integers(5, 30)), (0.3, 1.3), rng)
    return sheet


def _make_marker_board(rng: np.random.Generator) -> UInt8Array:
    """Return a BGR grid of square binary markers, each with a black border and a white margin."""
    row_count, column_count, bits_per_side, bit_size = rng.integers([1, 4, 3, 5], [6, 10, 7, 10])
    border = [(0, 0), (0, 0), (1, 1), (1, 1)]
    markers = rng.integers(2, size=(row_count, column_count, bits_per_side, bits_per_side))
    markers = np.pad(np.pad(markers, border), border, constant_values=1)
    board = np.kron(np.hstack(list(np.hstack(list(markers)))), np.ones((bit_size, bit_size)))
    return np.dstack([30 + 210 * board] * 3).astype(np.uint8)


def _paste_patch(canvas: UInt8Array, patch: UInt8Array, rng: np.random.Generator) -> None:
    """Draw `patch` on `canvas` at a random position and angle."""
    center = (patch.shape[1] / 2, patch.shape[0] / 2)
    canvas_from_patch = cv2.getRotationMatrix2D(center, rng.uniform(0, 360), 1)
    canvas_from_patch[:, 2] += rng.uniform(0.1, 0.9, 2) * TEXTURE_SIZE_TEXELS - center
    cv2.warpAffine(patch, canvas_from_patch, canvas.shape[:2], canvas, borderMode=cv2.BORDER_TRANSPARENT)
