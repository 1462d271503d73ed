"""Geometric edges on faces where the model has none, such as those of a similar part's extra hole."""

import cv2
import numpy as np

from robust_perception.array_types import BoolArray, Float32Array, FloatArray, IntArray
from robust_perception.detection.occlusion_map import NO_INSTANCE
from robust_perception.estimation.edge_samples import EdgeSamples
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.jit.compilation import kernel
from robust_perception.rendering.edge_mesh import FILLET, EdgeMesh
from robust_perception.rendering.edges import sample_visible_edges
from robust_perception.segmentation.geometric_edges import CERTAIN_EDGE_STRENGTH
from robust_perception.verification.edge_evidence import OcclusionContext
from robust_perception.verification.pose_candidates import PoseCandidate
from robust_perception.verification.view_context import ViewContext

EXTRA_EDGE_FEATURE_NAMES = (
    "extra_edge_length",
    "extra_edge_evidence",
    "extra_certain_evidence",  # With the squared weights, so of the most probable edgels.
    "extra_segment_evidence",  # Of the one segment with the most.
    # Of the neighbourhood with the most in its weaker direction: a hole, not a scratch.
    "extra_feature_evidence",
    "extra_certain_feature_evidence",
    "extra_ring_evidence",  # Of the point that the most edgels surround, whichever instance has matched them.
)
EDGEL_STRIDE = 2
MIN_EDGE_DISTANCE_PX = 3.0  # From the model's edges. Nearer edgels may belong to a fillet.
FILLET_SPACING_PX = 2.0
FILLET_MARGIN_PX = 2  # Joins the samples into a band.
DIAMETER_CELLS = 40
MAX_CAVITY_WIDTH_CELLS = 17
MIN_CAVITY_DEPTH_DIAMETERS = 0.15
NEIGHBORHOOD_RADIUS_PX = 22.0
RING_RADII_PX = np.array([3.0, 4.5, 6.5, 9.0, 12.5])
RING_SECTOR_COUNT = 12
MIN_RING_WEIGHT = 0.2  # Of an edgel that proposes centres.


def compute_extra_edge_features(
    candidate: PoseCandidate, samples: EdgeSamples, context: ViewContext, occlusion: OcclusionContext
) -> FloatArray:
    """Return the EXTRA_EDGE_FEATURE_NAMES of `candidate`, if `samples` are its edges."""
    edge_map = context.frame.edge_map
    target = context.frame.refinement_image.pinhole
    mesh = context.frame.models[candidate.model_index].mesh
    is_open = _compute_open_surface_mask(samples, target.focal)
    is_open &= ~_compute_fillet_mask(mesh, candidate.pose, target, samples)
    indices = _select_extra_edgels(edge_map.edgels.pixels, occlusion.pinhole, target, samples, is_open)
    pixels, normals = edge_map.edgels.pixels[indices], edge_map.edgels.normals[indices]
    all_weights = edge_map.edgels.strengths[indices].astype(float) / CERTAIN_EDGE_STRENGTH
    instance_ids = occlusion.occlusion_map.edgel_instance_ids[indices]
    is_free = (instance_ids == occlusion.instance_id) | (instance_ids == NO_INSTANCE)
    weights = all_weights * is_free
    segment_sum = np.bincount(edge_map.segments.edgel_segment_ids[indices], weights).max(initial=0)
    sums = [is_free.sum(), weights.sum(), weights @ weights, segment_sum]
    sums += [_find_densest_feature(pixels, normals, values) for values in (weights, weights**2)]
    return np.append(np.sqrt(EDGEL_STRIDE * np.array(sums)), _find_best_ring(pixels, normals, all_weights))


def _compute_open_surface_mask(samples: EdgeSamples, focal: float) -> BoolArray:
    """Return the part's pixels outside deep cavities, whose shadows and reflections resemble geometric edges."""
    height, width = samples.inverse_depth.shape
    stride = max(height, width) // DIAMETER_CELLS + 1
    margin = MAX_CAVITY_WIDTH_CELLS // 2
    cells = np.pad(samples.inverse_depth[::stride, ::stride], margin)
    row, diagonal = np.ones((1, MAX_CAVITY_WIDTH_CELLS), np.uint8), np.eye(MAX_CAVITY_WIDTH_CELLS, dtype=np.uint8)
    lines = (row, row.T, diagonal, diagonal[::-1])  # A cavity has a rim in every direction, unlike an open channel.
    closed = np.min([cv2.morphologyEx(cells, cv2.MORPH_CLOSE, line.copy()) for line in lines], axis=0)
    rim_inverse_depth = closed[margin:-margin, margin:-margin].repeat(stride, 0).repeat(stride, 1)[:height, :width]
    max_depth_ratio = 1 + MIN_CAVITY_DEPTH_DIAMETERS * max(height, width) / focal
    return np.asarray(rim_inverse_depth < max_depth_ratio * samples.inverse_depth)


def _compute_fillet_mask(mesh: EdgeMesh, pose: Pose, pinhole: Pinhole, samples: EdgeSamples) -> BoolArray:
    """Return the pixels, in the window of `samples`, near the mesh's own fillets and bends. They appear as edges."""
    mask = np.zeros(samples.inverse_depth.shape, np.uint8)
    if (mesh.edge_types == FILLET).any():
        edges = sample_visible_edges(
            mesh, pose, pinhole, FILLET_SPACING_PX, include_fillets=True, measure_neighbors=False
        )
        is_fillet = (mesh.edge_types[edges.edge_indices] == FILLET) & ~edges.occluding
        pixels = np.rint(edges.pixels[is_fillet]).astype(int) - [samples.left, samples.top]
        columns, rows = pixels.clip(0, np.array(mask.shape[::-1]) - 1).T
        mask[rows, columns] = 1
    return np.asarray(cv2.dilate(mask, np.ones((2 * FILLET_MARGIN_PX + 1,) * 2, np.uint8)) > 0)


@kernel
def _select_extra_edgels(
    pixels: Float32Array, source: Pinhole, target: Pinhole, samples: EdgeSamples, mask: BoolArray
) -> IntArray:
    """Return the edgels of `source` that lie in `mask` and away from the part's edges. `samples` are in `target`."""
    is_extra: BoolArray = np.zeros(len(pixels), np.bool_)
    height, width = samples.inverse_depth.shape
    scale = target.focal / source.focal
    for i in range(0, len(pixels), EDGEL_STRIDE):
        u = (pixels[i, 0] - source.cx) * scale + target.cx
        v = (pixels[i, 1] - source.cy) * scale + target.cy
        column, row = u + 0.5 - samples.left, v + 0.5 - samples.top
        is_extra[i] = 0 <= row < height and 0 <= column < width and mask[int(row), int(column)]
        for j in range(len(samples.labels) if is_extra[i] else 0):
            du, dv = u - samples.pixels[j, 0], v - samples.pixels[j, 1]
            across = du * samples.normals[j, 0] + dv * samples.normals[j, 1]
            if abs(across) < scale * MIN_EDGE_DISTANCE_PX and du * du + dv * dv < samples.spacing_px**2:
                is_extra[i] = False
                break
    return np.flatnonzero(is_extra)


@kernel
def _find_densest_feature(pixels: Float32Array, normals: Float32Array, weights: FloatArray) -> float:
    """Return the largest minor eigenvalue of the weighted structure tensor about any of `pixels`."""
    best = 0.0
    for i in range(0, len(pixels), 2):
        weight_sum = double_cosine = double_sine = 0.0
        for j in range(len(pixels) if weights[i] > 0 else 0):
            squared_distance = (pixels[i, 0] - pixels[j, 0]) ** 2 + (pixels[i, 1] - pixels[j, 1]) ** 2
            weight = weights[j] * max(1 - squared_distance / NEIGHBORHOOD_RADIUS_PX**2, 0.0)
            weight_sum += weight
            double_cosine += weight * (normals[j, 0] ** 2 - normals[j, 1] ** 2)
            double_sine += weight * 2 * normals[j, 0] * normals[j, 1]
        best = max(best, (weight_sum - np.sqrt(double_cosine**2 + double_sine**2)) / 2)
    return best


@kernel
def _find_best_ring(pixels: Float32Array, normals: Float32Array, weights: FloatArray) -> float:
    """Return the largest mean, over the sectors about a point, of the best weight of an edgel that faces the point."""
    best = 0.0
    sectors = np.empty(RING_SECTOR_COUNT)
    for i in range(0, len(pixels), 3):
        for k in range(2 * len(RING_RADII_PX) if weights[i] > MIN_RING_WEIGHT else 0):
            radius = RING_RADII_PX[k // 2]
            center_u = pixels[i, 0] + (2 * (k % 2) - 1) * radius * normals[i, 0]
            center_v = pixels[i, 1] + (2 * (k % 2) - 1) * radius * normals[i, 1]
            sectors[:] = 0
            for j in range(len(pixels)):
                du, dv = pixels[j, 0] - center_u, pixels[j, 1] - center_v
                squared_distance = du * du + dv * dv
                is_near = 0.3 * radius**2 < squared_distance < 2.5 * radius**2
                if is_near and (du * normals[j, 0] + dv * normals[j, 1]) ** 2 > 0.6 * squared_distance:
                    sector = int((np.arctan2(dv, du) / (2 * np.pi) + 1) * RING_SECTOR_COUNT) % RING_SECTOR_COUNT
                    sectors[sector] = max(sectors[sector], weights[j])
            best = max(best, sectors.mean())
    return best
