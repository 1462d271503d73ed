"""The offline pipeline: from a part and a camera to a model."""

from collections.abc import Callable

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.jit.parallel import parallel_map
from robust_perception.prediction.features import estimate_features
from robust_perception.prediction.model import Model, compute_nominal_distance, compute_working_focal
from robust_perception.prediction.relations import stack_relations
from robust_perception.prediction.statistics import fit_statistics
from robust_perception.prediction.view_classes import cluster_views
from robust_perception.prediction.view_sampling import TrainingContext, ViewMeasurements, measure_view
from robust_perception.prediction.viewpoint_model import ViewpointModel
from robust_perception.prediction.viewpoints import build_view_lookup, sample_views
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.object_renderer import ObjectRenderer
from robust_perception.sensors.scale_validation import validate_part_scale
from robust_perception.settings import TrainingSettings

IMAGES_PER_VIEW = 4  # Enough, because each edge's detection rate is pooled over all views.
IMAGES_PER_MERIDIAN_VIEW = 12  # For a part with continuous symmetry, which has few views.
BATCH_SIZE = 64  # Views between two progress reports.

ProgressCallback = Callable[[int, int], None]  # Receives the completed count and the total count.


def train(part: Part, camera: Camera, settings: TrainingSettings, progress: ProgressCallback | None = None) -> Model:
    """Train a model of `part` for `camera`. `progress` receives the completed and the total view count."""
    validate_part_scale(part, camera, settings)
    exact_symmetry = part.symmetry.exact or part.symmetry
    context = TrainingContext(
        mesh=EdgeMesh.from_part(part),
        renderer=ObjectRenderer(part, settings),
        focal=min(camera.focal, compute_working_focal(part, settings)),
        distance=compute_nominal_distance(settings),
        images_per_view=IMAGES_PER_VIEW if exact_symmetry.axis is None else IMAGES_PER_MERIDIAN_VIEW,
        relation_threshold=settings.relation_threshold,
    )
    directions, area_fractions = sample_views(part.symmetry, settings)
    views = _measure_views(context, directions, progress)

    features, edge_ids, errors = estimate_features(views, settings.feature_threshold, context.mesh.radius)
    view_lookup, symmetry_lookup = build_view_lookup(directions, exact_symmetry)
    viewpoint_model = ViewpointModel(
        features=features,
        edge_ids=edge_ids,
        rotations=np.array([view.view_from_part for view in views]),
        depth_templates=np.array([view.depth_template for view in views]),
        view_lookup=view_lookup,
        symmetry_lookup=symmetry_lookup,
        radius=context.mesh.radius,
    )
    relations = stack_relations([view.relations for view in views])
    classes = cluster_views(features, edge_ids, directions, area_fractions)
    counts = np.array([view.counts for view in views])
    classes, statistics = fit_statistics(classes, errors, counts, directions, area_fractions)
    return Model(part, settings, camera.focal, viewpoint_model, classes, relations, statistics)


def _measure_views(
    context: TrainingContext, directions: FloatArray, progress: ProgressCallback | None
) -> list[ViewMeasurements]:
    views: list[ViewMeasurements] = []
    for start in range(0, len(directions), BATCH_SIZE):
        batch = range(start, min(start + BATCH_SIZE, len(directions)))
        views += parallel_map(lambda index: measure_view(context, directions[index], seed=index), batch)
        if progress:
            progress(len(views), len(directions))
    return views
