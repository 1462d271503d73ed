"""Camps' predictions for one view: render it under random lighting and materials, and run the edge detector."""

from dataclasses import dataclass

import cv2
import numpy as np

from robust_perception.array_types import Float32Array, FloatArray, Int32Array, IntArray, UInt8Array
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, make_rotation_to_z
from robust_perception.jit.compilation import kernel, kernel_inline, to_int64
from robust_perception.prediction.relations import ViewRelations, estimate_relations
from robust_perception.prediction.viewpoint_model import (
    DEPTH_STEP_COUNT,
    DEPTH_TEMPLATE_SIZE,
    EDGE_EXPECTED_BIT,
    MAX_FEATURE_COUNT,
)
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import VisibleEdges, sample_visible_edges
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.segmentation import scanline_index
from robust_perception.segmentation.junctions import MIN_SEGMENT_EDGEL_COUNT, count_features, find_junctions
from robust_perception.segmentation.segmenter import EdgeMap, detect_edges

SAMPLE_SPACING_PX = 2.0  # Between the edge samples from which the features are selected.
IMAGE_MARGIN_PX = 4  # Background around the part in a training image.
INLIER_THRESHOLD_PX = 1.5
TRAINING_ANGLE_GATE = 24  # In steps of pi / 256 rad: 17 degrees.
MIN_FEATURE_DISTANCE_PX = 2.5  # Closer features would match the same edgel.
OTHER_EDGE_DISTANCE_PX = 5.0  # Distance added between samples on parallel or crossing edges.
MAX_FEATURE_LENGTH_PX = 20.0  # Edge length that one feature may represent.
OBSERVATION_LENGTH_PX = 10.0  # Length of a short edge that counts as one independent observation.
SATURATION_LENGTH_PX = 25.0  # Beyond this, the weight of a straight edge grows with the square root of its length.
EDGE_EXPECTED_RATE = 0.3  # A depth template cell expects edges if a larger fraction of the images has an edgel in it.

# Edge types: a crease with both faces visible, an edge that occludes the part, and one that occludes the background.
CREASE_EDGE, SELF_OCCLUDING_EDGE, SILHOUETTE_EDGE = range(3)
EDGE_TYPE_COUNT = 3


@dataclass(frozen=True, eq=False)
class ViewMeasurements:
    """One view's n features, and their matches in each training image."""

    view_from_part: FloatArray  # (3, 3)
    points: FloatArray  # (n, 3) meters, in the centered part's frame
    tangents: FloatArray  # (n, 3)
    normals: FloatArray  # (n, 2) in the image
    edge_ids: Int32Array  # (n,)
    edge_types: IntArray  # (n,)
    weights: FloatArray  # (n,) equivalent number of independent observations
    offsets: Float32Array  # (images, n) pixels to the matched edgel, or NaN
    candidate_counts: Float32Array  # (images, n) edges within the feature's gate
    segment_ids: Int32Array  # (images, n) the matched segment; -1 if there is none or it is too short
    counts: IntArray  # (images, 4) segments, two-arm junctions, three-arm junctions and triples
    depth_template: UInt8Array  # (DEPTH_TEMPLATE_SIZE, DEPTH_TEMPLATE_SIZE)
    relations: ViewRelations


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """The inputs that all views of one part share."""

    mesh: EdgeMesh
    renderer: ObjectRenderer
    focal: float  # pixels
    distance: float  # meters
    images_per_view: int
    relation_threshold: float


def measure_view(context: TrainingContext, direction: FloatArray, seed: int) -> ViewMeasurements:
    """Render the part along `direction` (3,), and measure which of its edges and junctions are detected."""
    radius = context.mesh.radius
    size = int(2 * context.focal * radius / np.sqrt(context.distance**2 - radius**2)) + 16
    principal_point = size / 2
    camera_from_part = Pose(make_rotation_to_z(direction), np.array([0.0, 0.0, context.distance]))
    pinhole = Pinhole(context.focal, principal_point, principal_point, size, size)
    edges = sample_visible_edges(
        context.mesh, camera_from_part, pinhole, SAMPLE_SPACING_PX, include_fillets=True, measure_neighbors=False
    )

    # The images are cropped to the part's bounding box.
    image_origin = np.array([edges.left, edges.top]) - IMAGE_MARGIN_PX
    height, width = np.add(edges.inverse_depth.shape, 2 * IMAGE_MARGIN_PX).tolist()
    cx, cy = (principal_point - image_origin).tolist()
    cropped_pinhole = Pinhole(context.focal, cx, cy, width, height)
    rng = np.random.default_rng(seed)
    images = context.renderer.render_images(camera_from_part, cropped_pinhole, context.images_per_view, rng)
    edge_maps = [detect_edges(image) for image in images]

    junctions = [find_junctions(edge_map.edgels, edge_map.segments) for edge_map in edge_maps]
    counts = [count_features(edge_maps[index].segments, junctions[index]) for index in range(len(edge_maps))]
    relations = estimate_relations(
        junctions, edges, camera_from_part, context.focal, image_origin, principal_point, context.relation_threshold
    )

    pixels = edges.pixels - image_origin
    matches = [_match_samples(edge_map, pixels, edges.normals) for edge_map in edge_maps]
    offsets, candidate_counts, segment_ids = np.stack(matches, axis=1)
    edge_types = _classify_edges(edges)
    qualities = np.fmax(np.exp(-0.5 * offsets**2), 0).mean(0) + 0.1 * edge_types + 0.2
    sample_table = np.array([*pixels.T, *edges.normals.T, qualities], np.float32)
    selected, nearest_features = _sample_farthest_points(sample_table)
    return ViewMeasurements(
        view_from_part=camera_from_part.rotation,
        points=edges.points[selected],
        tangents=edges.tangents[selected],
        normals=edges.normals[selected],
        edge_ids=edges.labels[selected],
        edge_types=edge_types[selected],
        weights=_compute_weights(pixels, edges.normals, edges.labels, selected, nearest_features.astype(np.int64)),
        offsets=offsets[:, selected],
        candidate_counts=candidate_counts[:, selected],
        segment_ids=segment_ids[:, selected].astype(np.int32),
        counts=np.array(counts),
        depth_template=_build_depth_template(context, edges, edge_maps, image_origin, principal_point),
        relations=relations,
    )


@kernel
def _match_samples(edge_map: EdgeMap, pixels: FloatArray, normals: FloatArray) -> Float32Array:
    """Return (3, n): each sample's offset to its match (NaN if none), its candidate count, and its segment id."""
    matches = np.empty((3, len(pixels)), np.float32)
    search_lines = scanline_index.make_search_lines(to_int64(0))
    table = search_lines.floats
    spans = edge_map.segments.spans
    for start in range(0, len(pixels), scanline_index.MAX_SEARCH_LINE_COUNT):
        count = min(scanline_index.MAX_SEARCH_LINE_COUNT, len(pixels) - start)
        for i in range(count):
            table[scanline_index.U_ROW, i] = pixels[start + i, 0]
            table[scanline_index.V_ROW, i] = pixels[start + i, 1]
            table[scanline_index.NORMAL_U_ROW, i] = normals[start + i, 0]
            table[scanline_index.NORMAL_V_ROW, i] = normals[start + i, 1]
        scanline_index.find_nearest_edges(edge_map.scanline_index, search_lines, count, to_int64(TRAINING_ANGLE_GATE))
        for i in range(count):
            offset = table[scanline_index.OFFSET_ROW, i]
            is_matched = abs(offset) < INLIER_THRESHOLD_PX
            edgel = search_lines.integers[scanline_index.EDGEL_ROW, i]
            segment = edge_map.segments.edgel_segment_ids[edgel] if is_matched else -1
            has_segment = segment >= 0 and spans[segment, 1] - spans[segment, 0] >= MIN_SEGMENT_EDGEL_COUNT
            matches[0, start + i] = offset if is_matched else np.nan
            matches[1, start + i] = table[scanline_index.CANDIDATE_COUNT_ROW, i]
            matches[2, start + i] = segment if has_segment else -1
    return matches


def _classify_edges(edges: VisibleEdges) -> IntArray:
    """Return each sample's edge type (n,)."""
    outside = np.rint(edges.pixels + 1.5 * edges.normals).astype(int) - [edges.left, edges.top]
    height, width = edges.inverse_depth.shape
    is_background = edges.inverse_depth[outside[:, 1].clip(0, height - 1), outside[:, 0].clip(0, width - 1)] == 0
    return np.where(edges.occluding, np.where(is_background, SILHOUETTE_EDGE, SELF_OCCLUDING_EDGE), CREASE_EDGE)


@kernel
def _sample_farthest_points(table: Float32Array) -> tuple[IntArray, Float32Array]:
    """Select up to MAX_FEATURE_COUNT of n samples by farthest point sampling, weighted by their qualities.

    `table` (5, n) has the rows u, v, normal u, normal v and quality, so that the loops vectorise.
    Returns the selected samples (k,), and for each sample the index among them of the nearest one (n,).
    """
    u, v, normal_u, normal_v, qualities = table[0], table[1], table[2], table[3], table[4]
    squared_distances = np.full(len(u), 1e6, np.float32)
    nearest_features = np.zeros(len(u), np.float32)
    selected = np.empty(MAX_FEATURE_COUNT, np.int64)
    gains = np.empty(len(u), np.float32)
    for count in range(MAX_FEATURE_COUNT):
        for i in range(len(u)):
            is_separate = squared_distances[i] > np.float32(MIN_FEATURE_DISTANCE_PX**2)
            gains[i] = squared_distances[i] * qualities[i] * qualities[i] * np.float32(is_separate)
        best = _find_positive_maximum(gains.view(np.int32))
        if best < 0:
            return selected[:count], nearest_features
        selected[count] = best
        best_u, best_v, best_normal_u, best_normal_v = u[best], v[best], normal_u[best], normal_v[best]
        for i in range(len(u)):
            du = u[i] - best_u
            dv = v[i] - best_v
            is_other_edge = abs(du * best_normal_u + dv * best_normal_v) > np.float32(2)
            sine = normal_u[i] * best_normal_v - normal_v[i] * best_normal_u
            penalty = np.float32(OTHER_EDGE_DISTANCE_PX**2) * (np.float32(is_other_edge) + sine * sine)
            squared_distance = du * du + dv * dv + penalty
            is_nearer = np.float32(squared_distance < squared_distances[i])  # Arithmetic is faster than masked stores.
            squared_distances[i] = min(squared_distances[i], squared_distance)
            nearest_features[i] = max(nearest_features[i], is_nearer * np.float32(count))
    return selected, nearest_features


@kernel
def _find_positive_maximum(values: Int32Array) -> int:
    """Return the index of the first maximum, or -1 if no value is positive.

    Non-negative floats have the order of their bit patterns, and only an integer reduction vectorises.
    """
    maximum = np.int32(0)
    for i in range(len(values)):
        maximum = max(maximum, values[i])
    for i in range(len(values) if maximum > 0 else 0):
        if values[i] == maximum:
            return i
    return -1


@kernel
def _compute_weights(
    pixels: FloatArray, normals: FloatArray, edge_ids: Int32Array, selected: IntArray, nearest_features: IntArray
) -> FloatArray:
    """Return each feature's weight (k,): the edge length that it represents, discounted on long edges."""
    lengths = np.zeros(len(selected))
    for sample in range(len(pixels)):
        feature_sample = selected[nearest_features[sample]]
        normal_distance, sine = _compare_samples(pixels, normals, sample, feature_sample)
        is_on_same_curve = edge_ids[sample] == edge_ids[feature_sample] and sine > 0.05
        if normal_distance < 0.3 or is_on_same_curve:
            lengths[nearest_features[sample]] += SAMPLE_SPACING_PX
    for feature in range(len(selected)):
        lengths[feature] = min(lengths[feature], MAX_FEATURE_LENGTH_PX)

    weights = np.empty(len(selected))
    for feature, sample in enumerate(selected):
        correlated_length = 0.0
        for other_feature, other_sample in enumerate(selected):
            normal_distance, sine = _compare_samples(pixels, normals, other_sample, sample)
            is_collinear = normal_distance < 1.5 and sine < 0.2
            correlation = 1.0 if is_collinear else 0.3 * (edge_ids[sample] == edge_ids[other_sample])
            correlated_length += lengths[other_feature] * correlation
        discount = np.sqrt(1 + correlated_length / SATURATION_LENGTH_PX)
        weights[feature] = lengths[feature] / OBSERVATION_LENGTH_PX / discount
    return weights


@kernel_inline
def _compare_samples(pixels: FloatArray, normals: FloatArray, sample: int, reference: int) -> tuple[float, float]:
    """Return the pixel distance of `sample` from the tangent of `reference`, and |sin| of their angle."""
    du = pixels[sample, 0] - pixels[reference, 0]
    dv = pixels[sample, 1] - pixels[reference, 1]
    normal_offset = du * normals[reference, 0] + dv * normals[reference, 1]
    sine = normals[sample, 0] * normals[reference, 1] - normals[sample, 1] * normals[reference, 0]
    return abs(normal_offset), abs(sine)


def _build_depth_template(
    context: TrainingContext,
    edges: VisibleEdges,
    edge_maps: list[EdgeMap],
    image_origin: IntArray,
    principal_point: float,
) -> UInt8Array:
    """Quantize the part's depth on a grid over its bounding sphere, and flag the cells where edges are expected."""
    size = DEPTH_TEMPLATE_SIZE
    radius = context.mesh.radius
    cell_size_px = 2 * radius * context.focal / context.distance / size

    first_center = principal_point + (0.5 - size / 2) * cell_size_px
    pixel_from_cell = np.array(
        [[cell_size_px, 0, first_center - edges.left], [0, cell_size_px, first_center - edges.top]]
    )
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    inverse_depth = cv2.warpAffine(edges.inverse_depth, pixel_from_cell, (size, size), flags=flags)
    relative_depth = (1 / np.maximum(inverse_depth, 1e-9) - (context.distance - radius)) / (2 * radius)
    depth_steps = (1 + relative_depth.clip(0, 1) * DEPTH_STEP_COUNT).astype(np.uint8)

    grid_origin = principal_point - cell_size_px * size / 2
    cropped_grid_origin = grid_origin - image_origin.astype(np.float64)
    edgel_counts = np.zeros((size, size), np.uint8)
    for edge_map in edge_maps:
        edgel_counts += _rasterize_points(edge_map.edgels.pixels, cropped_grid_origin, cell_size_px)
    edge_mask = _rasterize_points(edges.pixels.astype(np.float32), np.full(2, grid_origin), cell_size_px)
    is_near_edge = cv2.dilate(edge_mask, np.ones((3, 3), np.uint8)) > 0
    is_edge_expected = is_near_edge | (edgel_counts > EDGE_EXPECTED_RATE * len(edge_maps))
    return np.asarray((2 * depth_steps + EDGE_EXPECTED_BIT * is_edge_expected) * (inverse_depth > 0), np.uint8)


@kernel
def _rasterize_points(pixels: Float32Array, grid_origin: FloatArray, cell_size_px: float) -> UInt8Array:
    """Return a mask of the depth template cells that contain any of `pixels` (n, 2)."""
    mask = np.zeros((DEPTH_TEMPLATE_SIZE, DEPTH_TEMPLATE_SIZE), np.uint8)
    for i in range(len(pixels)):
        column = min(max(int((pixels[i, 0] - grid_origin[0]) / cell_size_px), 0), DEPTH_TEMPLATE_SIZE - 1)
        row = min(max(int((pixels[i, 1] - grid_origin[1]) / cell_size_px), 0), DEPTH_TEMPLATE_SIZE - 1)
        mask[row, column] = 1
    return mask
