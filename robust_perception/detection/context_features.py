"""The verifier features from a pose's context: the image edges that it does not explain, and the other instances."""

from robust_perception.array_types import FloatArray, Int32Array, UInt8Array
from robust_perception.detection.feature_schema import Feature
from robust_perception.detection.occlusion_map import (
    CELL_SIZE_PX,
    NO_INSTANCE,
    DepthTemplateWarp,
    OcclusionMap,
    decode_depth,
    sample_depth_template,
)
from robust_perception.jit.compilation import kernel_no_alloc
from robust_perception.prediction.viewpoint_model import DEPTH_STEP_COUNT, DEPTH_TEMPLATE_SIZE, EDGE_EXPECTED_BIT
from robust_perception.segmentation.segmenter import EdgeMap

DEPTH_TOLERANCE_RADII = 0.08  # The depth resolution of depth templates and coarse poses.
EDGEL_STRIDE = 3
MAX_OVERRUN_SAMPLE_COUNT = 30  # A longer overrun of one segment is no further evidence.
DEPTH_SAMPLES_PER_RADIUS = 12


@kernel_no_alloc
def measure_unexplained_edges(
    edge_map: EdgeMap,
    occlusion_map: OcclusionMap,
    instance_id: int,
    warp: DepthTemplateWarp,
    depth_template: UInt8Array,
    segment_marks: Int32Array,
    matched_mark: int,
    feature_row: FloatArray,
) -> None:
    """Add the lengths of the salient segments on the part that the pose does not explain to `feature_row`.

    The segments that the pose matched have the value `matched_mark` in `segment_marks`.
    """
    pixels = edge_map.edgels.pixels
    spans = edge_map.segments.spans
    boxes = edge_map.segments.boxes
    for segment in range(len(spans)):
        distance_u = abs(boxes[segment, 0] - warp.center_u) - boxes[segment, 2]
        distance_v = abs(boxes[segment, 1] - warp.center_v) - boxes[segment, 3]
        if max(distance_u, distance_v) > warp.radius_px:
            continue
        outside_count = edge_expected_count = edge_free_count = 0
        for edgel in range(spans[segment, 0] + 1, spans[segment, 1], EDGEL_STRIDE):
            u, v = pixels[edgel, 0], pixels[edgel, 1]
            template_value = sample_depth_template(depth_template, warp, u, v)
            if template_value == 0:
                outside_count += 1
            elif occlusion_map.edgel_instance_ids[edgel] in (instance_id, NO_INSTANCE) or (
                occlusion_map.depths[int(v / CELL_SIZE_PX), int(u / CELL_SIZE_PX)] > decode_depth(warp, template_value)
            ):
                edge_expected_count += template_value & EDGE_EXPECTED_BIT
                edge_free_count += 1 - (template_value & EDGE_EXPECTED_BIT)
        sample_length = EDGEL_STRIDE / 100 * edge_map.segments.saliences[segment] ** 3
        if segment_marks[segment] != matched_mark:
            if outside_count:
                feature_row[Feature.CROSSING_LENGTH.value] += sample_length * edge_free_count
            else:
                feature_row[Feature.ENCLOSED_LENGTH.value] += sample_length * edge_free_count
                feature_row[Feature.ADJACENT_LENGTH.value] += sample_length * edge_expected_count
        elif outside_count + edge_free_count > 1:
            overrun_count = edge_free_count + _count_distant_samples(edge_map, segment, warp, depth_template)
            feature_row[Feature.OVERRUN_LENGTH.value] += sample_length * min(overrun_count, MAX_OVERRUN_SAMPLE_COUNT)


@kernel_no_alloc
def _count_distant_samples(edge_map: EdgeMap, segment: int, warp: DepthTemplateWarp, depth_template: UInt8Array) -> int:
    """Count the sampled edgels of `segment` that are outside the silhouette, as are the points to both their sides."""
    pixels = edge_map.edgels.pixels
    normals = edge_map.edgels.normals
    spans = edge_map.segments.spans
    margin_px = 3 * warp.radius_px / DEPTH_TEMPLATE_SIZE + 1
    distant_count = 0
    for edgel in range(spans[segment, 0] + 1, spans[segment, 1], EDGEL_STRIDE):
        u, v = pixels[edgel, 0], pixels[edgel, 1]
        du, dv = margin_px * normals[edgel, 0], margin_px * normals[edgel, 1]
        template_sum = sample_depth_template(depth_template, warp, u, v)
        template_sum += sample_depth_template(depth_template, warp, u + du, v + dv)
        template_sum += sample_depth_template(depth_template, warp, u - du, v - dv)
        distant_count += template_sum == 0
    return distant_count


@kernel_no_alloc
def measure_occlusion(
    occlusion_map: OcclusionMap,
    instance_id: int,
    warp: DepthTemplateWarp,
    depth_template: UInt8Array,
    feature_row: FloatArray,
) -> None:
    """Write the occluded and the interpenetrating fraction of the part's projected area to `feature_row`."""
    row_count, column_count = occlusion_map.depths.shape
    depth_tolerance_m = DEPTH_TOLERANCE_RADII * DEPTH_STEP_COUNT * warp.depth_step_m
    stride = int(warp.radius_px / CELL_SIZE_PX / DEPTH_SAMPLES_PER_RADIUS) + 1
    first_row = int((warp.center_v - warp.radius_px) / CELL_SIZE_PX)
    last_row = int((warp.center_v + warp.radius_px) / CELL_SIZE_PX)
    first_column = int((warp.center_u - warp.radius_px) / CELL_SIZE_PX)
    last_column = int((warp.center_u + warp.radius_px) / CELL_SIZE_PX)
    area = 1e-9
    for row in range(first_row, last_row + 1, stride):
        for column in range(first_column, last_column + 1, stride):
            u = (column + 0.5) * CELL_SIZE_PX
            v = (row + 0.5) * CELL_SIZE_PX
            template_value = sample_depth_template(depth_template, warp, u, v)
            area += template_value > 0
            if template_value and not (0 <= row < row_count and 0 <= column < column_count):
                feature_row[Feature.OCCLUDED_FRACTION.value] += 1
            elif template_value and occlusion_map.cell_instance_ids[row, column] != instance_id:
                depth_difference = decode_depth(warp, template_value) - occlusion_map.depths[row, column]
                is_outranked = occlusion_map.cell_instance_ids[row, column] < instance_id
                is_interpenetrating = abs(depth_difference) < depth_tolerance_m and is_outranked
                feature_row[Feature.OCCLUDED_FRACTION.value] += depth_difference > 0
                feature_row[Feature.INTERPENETRATION_FRACTION.value] += is_interpenetrating
    feature_row[Feature.OCCLUDED_FRACTION.value] /= area
    feature_row[Feature.INTERPENETRATION_FRACTION.value] /= area
