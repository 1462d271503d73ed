"""The likelihood of a mesh's colours in the image.

The few colours of a CAD file may be arbitrary, so they only support a pose. Those of a scan also count against one.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, IntArray, UInt8Array
from robust_perception.detection.correspondence_search import MatchingContext
from robust_perception.detection.occlusion_map import CELL_SIZE_PX, compute_template_warp
from robust_perception.geometry.mesh import compute_face_areas
from robust_perception.jit.compilation import kernel
from robust_perception.prediction.model import Model
from robust_perception.prediction.viewpoint_model import canonicalize_pose_in_place
from robust_perception.segmentation.segmenter import EdgeMap

HISTOGRAM_SHAPE = (32, 32, 8)  # Bins of log(blue / green), log(red / green) and log intensity.
MAX_LOG_CHANNEL_RATIO = 2.0
INTENSITY_OFFSET = 12.0  # Grey levels added to each channel, since the hue of a dark pixel is noise.
MESH_HISTOGRAM_SIGMAS_BINS = (1.1, 1.1, 1.3)  # The variation of a colour with illumination and white balance.
IMAGE_HISTOGRAM_SIGMA_BINS = 0.7
BACKGROUND_PRIOR_ODDS = 1.5
SURROUNDINGS_WIDTH_CELLS = 6  # Of the depth template: the ring around the silhouette with which the part is compared.
SAMPLE_POINT_COUNT = 96  # On the part, and as many in its surroundings.
MIN_EDGEL_WEIGHT = 0.45  # Where the image lacks the mesh's colours.
MIN_PEAK_LIKELIHOOD = 0.3  # Bounds the normalisation, so that an image without those colours favours no others.
MIN_SCANNED_COLOR_COUNT = 200  # Distinct vertex colours.
GAMUT_PROBABILITY = 0.98  # The gamut is the smallest set of bins with this much of the mesh's histogram.
MIN_GAMUT_FRACTION = 0.5  # Of a matching pose's pixels. The others may be covered.


@dataclass(frozen=True, eq=False)
class ColorModel:
    histogram: FloatArray  # (prod(HISTOGRAM_SHAPE),) the probability of each bin on the part's surface
    sample_points: Float32Array  # (views, 2 * SAMPLE_POINT_COUNT, 2) in cells from the depth template's centre
    gamut: BoolArray  # For each bin, whether the part can have that colour. All True unless the mesh is scanned.

    @classmethod
    def from_model(cls, model: Model) -> "ColorModel | None":
        """Return None for a mesh without colours."""
        part = model.part
        if part.colours is None:
            return None
        face_areas = compute_face_areas(part.vertices, part.faces)
        face_bins = _quantize_colors(part.colours[part.faces[:, 0]])
        histogram = np.bincount(face_bins, face_areas / face_areas.sum(), np.prod(HISTOGRAM_SHAPE))
        histogram = gaussian_filter(histogram.reshape(HISTOGRAM_SHAPE), MESH_HISTOGRAM_SIGMAS_BINS).ravel()
        sample_points = [_select_sample_points(template) for template in model.viewpoint_model.depth_templates]
        is_scanned = len(np.unique(part.colours, axis=0)) >= MIN_SCANNED_COLOR_COUNT
        ascending = np.sort(histogram)
        threshold = ascending[np.searchsorted(ascending.cumsum(), 1 - GAMUT_PROBABILITY)] if is_scanned else 0
        return cls(histogram, np.array(sample_points, np.float32), histogram >= threshold)

    def compute_maps(self, pixels: UInt8Array) -> tuple[Float32Array, Float32Array]:
        """Return two maps with cells of CELL_SIZE_PX.

        The first has the probability that a colour is the part's and not background. The second is 1 in the gamut.
        """
        size = (pixels.shape[1] // CELL_SIZE_PX + 1, pixels.shape[0] // CELL_SIZE_PX + 1)
        bins = _quantize_colors(np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)))
        counts = np.bincount(bins.ravel(), minlength=len(self.histogram)).reshape(HISTOGRAM_SHAPE)
        image_histogram = gaussian_filter(counts / bins.size, IMAGE_HISTOGRAM_SIGMA_BINS).ravel()
        probabilities = self.histogram / (self.histogram + BACKGROUND_PRIOR_ODDS * image_histogram + 1e-6)
        return probabilities.astype(np.float32)[bins], self.gamut.astype(np.float32)[bins]


class ColorCue:
    """One model's colours in one image. It is neutral for a grey image, and for a mesh without colours."""

    def __init__(self, color_model: ColorModel | None, context: MatchingContext, edge_map: EdgeMap) -> None:
        self._color_model = color_model
        self._context = context
        self._edgel_pixels = edge_map.edgels.pixels
        self._likelihood_map: Float32Array | None = None
        if color_model is not None and _has_color(edge_map.pixels):
            self._likelihood_map, self._gamut_map = color_model.compute_maps(edge_map.pixels)

    def compute_edgel_weights(self) -> Float32Array:
        """Return a weight from MIN_EDGEL_WEIGHT to 1 for each edgel, by the colour likelihood next to it."""
        if self._likelihood_map is None:
            return np.ones(len(self._edgel_pixels), np.float32)
        columns, rows = (self._edgel_pixels / CELL_SIZE_PX).astype(int).T
        dilated = np.asarray(cv2.dilate(self._likelihood_map, np.ones((3, 3), np.uint8)))
        normalized = dilated / max(dilated.max(), MIN_PEAK_LIKELIHOOD)
        return np.asarray(MIN_EDGEL_WEIGHT + (1 - MIN_EDGEL_WEIGHT) * normalized[rows, columns], np.float32)

    def compute_contrasts(self, poses: FloatArray) -> FloatArray:
        """Return, for `poses` (n, 3, 4), the mean likelihood on the part minus that around it, clipped at 0."""
        if self._color_model is None or self._likelihood_map is None:
            return np.zeros(len(poses))
        inside, outside = _average_map(self._context, self._color_model.sample_points, self._likelihood_map, poses)
        return np.asarray(np.maximum(inside - outside, 0))

    def compute_mismatches(self, poses: FloatArray) -> FloatArray:
        """Return, for `poses` (n, 3, 4), 1 if no pixel on the part is in the gamut, and 0 from MIN_GAMUT_FRACTION."""
        if self._color_model is None or self._likelihood_map is None:
            return np.zeros(len(poses))
        inside, _ = _average_map(self._context, self._color_model.sample_points, self._gamut_map, poses)
        return np.asarray(np.maximum(1 - inside / MIN_GAMUT_FRACTION, 0))


def _has_color(pixels: UInt8Array) -> bool:
    """A monochrome camera's image may have three equal channels."""
    return bool((pixels[..., 0] != pixels[..., -1]).any())


def _select_sample_points(depth_template: UInt8Array) -> FloatArray:
    """Return SAMPLE_POINT_COUNT points (x, y) inside the silhouette, then as many in the ring around it."""
    silhouette = np.pad(depth_template > 0, SURROUNDINGS_WIDTH_CELLS).astype(np.uint8)
    diameter = 2 * SURROUNDINGS_WIDTH_CELLS + 1
    ring = cv2.dilate(silhouette, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))) - silhouette
    selected_cells = []
    for region in (silhouette, ring):
        cells = np.flatnonzero(region) if region.any() else np.zeros(1, int)
        selected_cells.append(cells[np.arange(SAMPLE_POINT_COUNT) * len(cells) // SAMPLE_POINT_COUNT])
    rows, columns = np.divmod(np.concatenate(selected_cells), len(silhouette))
    return np.asarray(np.column_stack([columns, rows]) + 0.5 - len(silhouette) / 2)


def _quantize_colors(colors: UInt8Array) -> IntArray:
    """Return the flat histogram bin of each BGR colour (..., 3)."""
    blue, green, red = np.moveaxis(np.log(colors + np.float32(INTENSITY_OFFSET)), -1, 0)
    blue_bins = ((blue - green) / MAX_LOG_CHANNEL_RATIO + 1) * HISTOGRAM_SHAPE[0] / 2
    red_bins = ((red - green) / MAX_LOG_CHANNEL_RATIO + 1) * HISTOGRAM_SHAPE[1] / 2
    log_intensity = np.maximum(np.maximum(blue, green), red) - np.log(INTENSITY_OFFSET)
    intensity_bins = log_intensity / np.log(256 / INTENSITY_OFFSET + 1) * HISTOGRAM_SHAPE[2]
    indices = [bins.astype(int) for bins in (blue_bins, red_bins, intensity_bins)]
    return np.asarray(np.ravel_multi_index(indices, HISTOGRAM_SHAPE, mode="clip"))


@kernel
def _average_map(
    context: MatchingContext, sample_points: Float32Array, values: Float32Array, poses: FloatArray
) -> FloatArray:
    """Return the means (2, n) on the part and around it."""
    row_count, column_count = values.shape
    means = np.zeros((2, len(poses)))
    for i in range(len(poses)):
        view_index = canonicalize_pose_in_place(context.viewpoint_model, poses[i])
        if view_index < 0:
            continue
        warp = compute_template_warp(context, poses[i], view_index)
        inverse_determinant = 1 / (warp.dx_du * warp.dy_dv - warp.dx_dv * warp.dy_du)
        for k in range(2 * SAMPLE_POINT_COUNT):
            x = sample_points[view_index, k, 0] * inverse_determinant
            y = sample_points[view_index, k, 1] * inverse_determinant
            u = warp.center_u + warp.dy_dv * x - warp.dx_dv * y
            v = warp.center_v + warp.dx_du * y - warp.dy_du * x
            row = int(min(max(v / CELL_SIZE_PX, 0), row_count - 1))
            column = int(min(max(u / CELL_SIZE_PX, 0), column_count - 1))
            means[k // SAMPLE_POINT_COUNT, i] += values[row, column] / SAMPLE_POINT_COUNT
    return means
