"""The HTML report of an accuracy prediction."""

import io
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from robust_perception.array_types import FloatArray, UInt8Array
from robust_perception.estimation.edge_samples import sample_edges
from robust_perception.geometry.tolerance import DisplacementLimit, get_tolerance
from robust_perception.planning.accuracy_prediction import IMAGES_PER_VIEW, AccuracyPrediction, ViewAccuracy
from robust_perception.planning.pile_prediction import PileOutcome
from robust_perception.planning.pile_summary import (
    PILE_TABLE_COLUMNS,
    build_pile_rows,
    format_common_reasons,
    summarize_piles,
)
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.visualization import html

GALLERY_VIEW_COUNT = 8
THUMBNAIL_SIZE_PX = 260
GROUND_TRUTH_COLOR = (60, 200, 0)  # BGR
RIVAL_COLOR = (200, 0, 255)
TABLE_COLUMNS = (
    "distance m",
    "usable fits",
    "ambiguous",
    "median bound mm",
    "deg",
    "bound of 90% of views mm",
    "deg",
    "reasons",
)
MAP_CAPTIONS = {  # By attribute of ViewAccuracy.
    "bound_mm": "Precision: 99% error bound in mm",
    "bound_deg": "Precision: 99% error bound in degrees",
    "sensitivity": "Testability: pose error from an undetected error in one edge, as a fraction of the tolerance",
    "usable_fraction": "Fraction of fits that raise no reason; a cross marks an ambiguous view",
}


def write_plan(path: Path, prediction: AccuracyPrediction, piles: list[PileOutcome], use_depth: bool) -> None:
    mesh = EdgeMesh.from_part(prediction.part)
    max_distance = max(prediction.views)
    far_views = prediction.views[max_distance]
    weakest_views = sorted(far_views, key=lambda view: -max(view.tolerance_used, view.sensitivity))[:GALLERY_VIEW_COUNT]
    ambiguous_views = [view for view in far_views if view.is_ambiguous]
    stride = max(len(ambiguous_views) // GALLERY_VIEW_COUNT, 1)
    blocks = [
        html.build_paragraph(html.build_element("strong", summarize_piles(piles))),
        html.build_list(_describe_assumptions(prediction)),
        html.build_heading("In piles"),
        html.build_paragraph(
            f"The recogniser's results on {len(piles)} path-traced piles, {'with' if use_depth else 'without'} depth."
        ),
        html.build_table(PILE_TABLE_COLUMNS, build_pile_rows(piles)),
        html.build_heading("Unoccluded, with sharp edges"),
        html.build_paragraph(
            f"The best case from an image alone. Each view is rendered {IMAGES_PER_VIEW} times at the image centre, "
            "and refined from its true pose. A fit is usable if it raises no reason and its view is not ambiguous."
        ),
        html.build_table(TABLE_COLUMNS, [_build_row(distance, views) for distance, views in prediction.views.items()]),
        html.build_heading("Over the view sphere"),
        html.build_paragraph(
            "Each dot is a direction from the part to the camera, in the CAD file's axes. "
            "+z is on top, +x in the middle, and +y halfway to the right."
        ),
        *(
            html.build_encoded_image(_plot_view_sphere(prediction, attribute), "image/png", caption)
            for attribute, caption in MAP_CAPTIONS.items()
        ),
        html.build_heading("The weakest views"),
        html.build_gallery(
            html.build_image(_draw_view(view, mesh, include_rival=False), _describe_accuracy(view))
            for view in weakest_views
        ),
        html.build_heading("Ambiguous views"),
        html.build_paragraph(
            f"{len(ambiguous_views)} of {len(far_views)} views at {max_distance:.3g} m. "
            "The true edges are green, and those of the rival pose are magenta."
        ),
        html.build_gallery(
            html.build_image(_draw_view(view, mesh, include_rival=True), _describe_ambiguity(view))
            for view in ambiguous_views[::stride][:GALLERY_VIEW_COUNT]
        ),
    ]
    html.write_page(path, f"Plan for {prediction.part.name}", blocks)


def _describe_assumptions(prediction: AccuracyPrediction) -> list[str]:
    part = prediction.part
    settings = prediction.settings
    limits = [_describe_limit(limit) for limit in get_tolerance(part, settings).limits]
    if settings.tolerance_deg:
        limits.append(f"{settings.tolerance_deg:g}°")
    return [
        f"Part: diameter {1000 * part.diameter:.4g} mm, symmetry: {part.symmetry.describe()}.",
        f"Tolerance: {'; '.join(limits)}.",
        f"Camera: focal length {prediction.focal:.0f} px ± {100 * settings.focal_sigma:g}%, principal point "
        f"± {settings.principal_point_sigma:g} px. Size of the part: ± {100 * settings.size_sigma:g}%.",
    ]


def _describe_limit(limit: DisplacementLimit) -> str:
    direction = ""
    if limit.lateral_m != limit.depth_m:
        direction = " sideways" if limit.lateral_m < limit.depth_m else " in depth"
    location = "the chosen point" if len(limit.points) == 1 else "every point"
    return f"{1000 * min(limit.lateral_m, limit.depth_m):.3g} mm{direction} at {location}"


def _compute_mean(views: list[ViewAccuracy], attribute: str) -> float:
    return float(np.mean([getattr(view, attribute) for view in views]))


def _build_row(distance: float, views: list[ViewAccuracy]) -> list[object]:
    """Return the values of TABLE_COLUMNS."""
    sorted_bounds = np.sort([[view.bound_mm, view.bound_deg] for view in views], axis=0)
    return [
        distance,
        f"{_compute_mean(views, 'usable_fraction'):.0%}",
        f"{_compute_mean(views, 'is_ambiguous'):.0%}",
        *sorted_bounds[len(views) // 2],
        *sorted_bounds[int(0.9 * len(views))],
        format_common_reasons(view.reason_counts for view in views) or None,
    ]


def _compute_longitude_latitude(direction: FloatArray) -> tuple[float, float]:
    return float(np.arctan2(direction[1], direction[0])), float(np.arcsin(np.clip(direction[2], -1, 1)))


def _plot_view_sphere(prediction: AccuracyPrediction, attribute: str) -> bytes:
    """Return a PNG of ViewAccuracy's `attribute` over the view sphere, with one subplot per distance."""
    values = np.array([[getattr(view, attribute) for view in views] for views in prediction.views.values()])
    finite_values = values[np.isfinite(values)]
    is_usable_map = attribute == "usable_fraction"
    has_unit_range = is_usable_map or attribute == "sensitivity" or not finite_values.size
    max_value = 1.0 if has_unit_range else np.percentile(finite_values, 95)
    colormap = "viridis" if is_usable_map else "viridis_r"
    figure = Figure((11.5, 2.4), constrained_layout=True)
    subplots = figure.subplots(1, len(values), squeeze=False, subplot_kw={"projection": "mollweide"})[0]
    for axes, row, (distance, views) in zip(subplots, values, prediction.views.items(), strict=True):
        angles = np.array([_compute_longitude_latitude(view.camera_direction) for view in views])
        markers = axes.scatter(*angles.T, s=70, c=np.minimum(row, max_value), vmin=0, vmax=max_value, cmap=colormap)
        if is_usable_map:
            axes.scatter(*angles[[view.is_ambiguous for view in views]].T, marker="x", color="red")
        axes.set(title=f"{distance:.3g} m", xticks=[], yticks=[])
    figure.colorbar(markers, ax=subplots, shrink=0.8)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def _draw_view(view: ViewAccuracy, mesh: EdgeMesh, include_rival: bool) -> UInt8Array:
    """Return a thumbnail with the ground truth edges, over those of the most similar pose if `include_rival`."""
    pinhole = view.image.pinhole
    bgr_image = np.repeat(view.image.pixels, 3 // view.image.pixels.shape[2], axis=2)
    canvas = np.asarray(cv2.resize(bgr_image, (THUMBNAIL_SIZE_PX, THUMBNAIL_SIZE_PX)), np.uint8)
    layers = [(view.pose, GROUND_TRUTH_COLOR, 1)]
    if include_rival and view.most_similar_pose:
        layers.insert(0, (view.most_similar_pose.pose, RIVAL_COLOR, 2))
    for pose, color, radius in layers:
        pixels = sample_edges(mesh, pose, pinhole, 4 * pinhole.width / THUMBNAIL_SIZE_PX).pixels
        for u, v in ((pixels + 0.5) * THUMBNAIL_SIZE_PX / pinhole.width).astype(int).tolist():
            cv2.circle(canvas, (u, v), radius, color, cv2.FILLED)
    return canvas


def _describe_direction(view: ViewAccuracy) -> str:
    x, y, z = view.camera_direction.round(2) + 0.0  # Adding 0.0 converts -0.0 to 0.0.
    return f"From ({x:.2f}, {y:.2f}, {z:.2f})"


def _describe_accuracy(view: ViewAccuracy) -> str:
    bound = f"{view.bound_mm:.1f} mm, {view.bound_deg:.1f}°" if np.isfinite(view.bound_mm) else "no fit"
    return f"{_describe_direction(view)}: {bound}. {format_common_reasons([view.reason_counts])}"


def _describe_ambiguity(view: ViewAccuracy) -> str:
    rival = view.most_similar_pose
    assert rival is not None
    kind = rival.kind.name.lower().replace("_", " ")
    return f"{_describe_direction(view)}: {kind}, {rival.edge_difference:.0%} of the edges differ"
