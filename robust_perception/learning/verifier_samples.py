"""Runs the recogniser's stages on labelled scenes, and collects each network's inputs with their labels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum
from pathlib import Path

import numpy as np
from scipy import linalg

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.detection.classifiers import compute_classifier_inputs
from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.model_matcher import ModelMatcher
from robust_perception.detection.occlusion_map import make_occlusion_map
from robust_perception.detection.options import DetectionOptions
from robust_perception.detection.prepared_model import PreparedModel
from robust_perception.detection.stage_trace import ALIGNMENT_STAGE
from robust_perception.diagnosis.bounds import CONFIDENCE, REGULARIZATION, compute_error_bounds, get_symmetry_projection
from robust_perception.diagnosis.covariance_factors import load_covariance_factors
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import compute_pose_error
from robust_perception.learning.look_alike_labels import has_differing_edges
from robust_perception.learning.pose_labels import LabeledView, PoseLabel, label_pose
from robust_perception.learning.synthetic_holes import remove_random_hole
from robust_perception.learning.verifier_scenes import SceneBatch, load_batch
from robust_perception.prediction.model import Model
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.simulation.path_tracing.appearance import sample_log_uniform
from robust_perception.simulation.path_tracing.part_variants import bend_mesh
from robust_perception.simulation.path_tracing.scene_generation import BENT_DEVIATION_RANGE_DIAMETERS
from robust_perception.simulation.path_tracing.training_parts import Mesh
from robust_perception.verification.extra_edges import EXTRA_EDGE_FEATURE_NAMES, compute_extra_edge_features
from robust_perception.verification.identity_probability import IDENTITY_INPUT_NAMES
from robust_perception.verification.pose_candidates import compute_comparison_inputs
from robust_perception.verification.verifier import VerifiedInstance, verify_instance
from robust_perception.verification.view_context import ViewContext
from robust_perception.verification.view_fusion import fuse_instances
from robust_perception.verification.view_search import ViewSearch

SETTINGS = Settings(threads=1)
UNSCREENED_OPTIONS = DetectionOptions(screen_instances=False)
MIN_COVERAGE_SCORE = 0.98  # The covariance is calibrated on greens and near-greens.
DEPTH_ONLY_PROBABILITY = 0.25  # That a view with depth is also searched without its image.
MAX_HYPOTHESIS_COUNT = 80  # Sampled from a view's aligned poses.
MAX_INSTANCE_HYPOTHESIS_COUNT = 8
MAX_RANKING_PAIR_COUNT = 8  # For each true part.
MAX_REFINABLE_ERROR = 1.2  # Tolerances.
MIN_NEGATIVE_ERROR = 1.6  # A hypothesis between these two is labelled neither correct nor wrong.
NEAR_MISS_TARGET = 0.05  # The presence of a wrong pose on a true part, whose rivals may include the correct one.
MAX_IMPRECISE_ERROR = 2.5  # Tolerances. Within this and the angle below, a pose is the true one, measured badly.
MAX_IMPRECISE_ANGLE_RAD = 0.15
MIN_HOLE_VISIBLE_FRACTION = 0.95  # Of a part, for its holes to be taken as visible.
BENT_MODEL_PROBABILITY = 0.3  # That a view is also verified against a bent model.
HAZARD_WEIGHT = 0.25  # The scenes contain more mirror walls and bent parts than a cell does.

Samples = dict[str, Float32Array]  # Arrays named "<network>_<column>"; those of one network have equal lengths.


class Outcome(IntEnum):
    """What a refined pose is. Each has its own term in the probability, so that a clear case pays for no other."""

    OTHER = 0  # Clutter, or a pose out of tolerance whose rivals are no better.
    CORRECT = 1
    RIVAL = 2  # One of its rivals is correct.
    SIMILAR_PART = 3


class _SampleCollector:
    def __init__(self, part_index: int, model: Model) -> None:
        self.rng = np.random.default_rng(part_index)
        self._part_index = part_index
        self._part = model.part
        self._mesh = model.mesh
        self._rows: dict[str, list[FloatArray]] = defaultdict(list)

    def add_row(self, name: str, **columns: FloatArray | Sequence[float] | float) -> None:
        for column, values in {**columns, "part": self._part_index}.items():
            self._rows[f"{name}_{column}"].append(np.asarray(values, float))

    def build_samples(self) -> Samples:
        return {name: np.array(rows, np.float32) for name, rows in self._rows.items()}

    def add_hypotheses(self, hypotheses: Hypotheses, view: LabeledView, has_depth: bool) -> None:
        """Add pairs of rows: any two for the presence output, and a correct and a wrong one for the ranking output."""
        hypotheses = hypotheses.select_rows(np.isfinite(hypotheses.log_odds))
        inputs = compute_classifier_inputs(hypotheses.features)
        labels = [label_pose(hypotheses.get_pose(row), self._part, view, has_depth) for row in range(len(hypotheses))]
        errors = np.array([label.error for label in labels])
        object_indices = np.array([label.object_index for label in labels])
        is_correct = errors < MAX_REFINABLE_ERROR
        is_negative = (errors > MIN_NEGATIVE_ERROR) & np.array([not label.is_look_alike for label in labels], bool)
        targets = np.where(is_correct, 1.0, NEAR_MISS_TARGET * (object_indices >= 0))
        rows = self.rng.permutation(np.flatnonzero(is_correct | is_negative))
        for pair in rows[: len(rows) // 2 * 2].reshape(-1, 2):
            self.add_row("hypothesis", inputs=inputs[pair], targets=[*targets[pair], 0])
        for index in np.unique(object_indices[is_correct]):
            correct_rows = np.flatnonzero(is_correct & (object_indices == index))
            negative_rows = np.flatnonzero(is_negative & (object_indices == index))
            for row in negative_rows[np.argsort(-hypotheses.log_odds[negative_rows])][:MAX_RANKING_PAIR_COUNT]:
                self.add_row("hypothesis", inputs=inputs[[self.rng.choice(correct_rows), row]], targets=[1, 0, 1])

    def add_instance(self, instance: VerifiedInstance, view: LabeledView, has_depth: bool) -> None:
        refined = instance.refined
        label = label_pose(refined.step_fit.pose, self._part, view, has_depth)
        for _, rival in refined.rivals:
            rival_error = label_pose(rival.pose, self._part, view, has_depth).error
            errors = sorted([label.error, rival_error])
            if errors[0] < MAX_REFINABLE_ERROR and errors[1] > max(MIN_NEGATIVE_ERROR, errors[0] + 1):
                inputs = compute_comparison_inputs(refined.best, rival)
                self.add_row("comparison", inputs=inputs, targets=label.error < rival_error)
        self.add_identity(instance, view, label, has_depth)
        if (error := self._compute_error(refined.step_fit.pose, view, label)) is not None:
            self._add_covariance_rows(instance, error, view)

    def add_identity(self, instance: VerifiedInstance, view: LabeledView, label: PoseLabel, has_depth: bool) -> None:
        refined = instance.refined
        if not self.is_decidable(refined.step_fit.pose, view, label, has_depth):
            return
        rival_errors = [label_pose(rival.pose, self._part, view, has_depth).error for _, rival in refined.rivals]
        outcome = _classify_outcome(label, rival_errors)
        margin = instance.identity_inputs[IDENTITY_INPUT_NAMES.index("rival_margin")]  # Before its gain.
        probability = instance.diagnosis.bounds.tolerance_probability
        targets = [*_make_identity_targets(outcome, label, view, margin, instance.mirrored_odds, probability), True]
        self.add_row("identity", inputs=instance.identity_inputs, targets=targets, has_depth=has_depth)
        if label.error < 1 and view.objects[label.object_index].visible_fraction > MIN_HOLE_VISIBLE_FRACTION:
            self._add_synthetic_look_alike(instance, targets, has_depth)

    def add_fused_error(self, pose: Pose, covariance: FloatArray, view: LabeledView, label: PoseLabel) -> None:
        if (error := self._compute_error(pose, view, label)) is not None:
            projection = get_symmetry_projection(pose, self._part)
            inflated = projection @ covariance @ projection / load_covariance_factors()["views"]
            fixed = np.eye(6) - projection
            self.add_row("views", error=error, inflated=inflated, fixed=fixed, freedom=round(projection.trace()))

    def _compute_error(self, pose: Pose, view: LabeledView, label: PoseLabel) -> FloatArray | None:
        """Return the error (6,) of `pose` without its axial rotation, or None if it is another pose than the truth."""
        if label.error > MAX_IMPRECISE_ERROR:
            return None
        truth = view.objects[label.object_index].camera_from_part
        rotation = self._part.symmetry.find_nearest_equivalent(truth.rotation, pose.rotation)
        error = get_symmetry_projection(pose, self._part) @ compute_pose_error(Pose(rotation, truth.translation), pose)
        return error if label.error < 1 or np.linalg.norm(error[3:]) < MAX_IMPRECISE_ANGLE_RAD else None

    def _add_covariance_rows(self, instance: VerifiedInstance, error: FloatArray, view: LabeledView) -> None:
        diagnosis = instance.diagnosis
        projection = get_symmetry_projection(instance.refined.best.pose, self._part)
        inflated = diagnosis.formal_covariance
        fixed = projection @ (diagnosis.covariance - diagnosis.figures["covariance_factor"] * inflated) @ projection
        fixed += np.eye(6) - projection
        freedom = round(projection.trace())
        is_green = instance.detection.score > MIN_COVERAGE_SCORE and _is_ordinary(view)
        targets = make_inflation_targets(error, inflated, fixed, freedom)
        self.add_row("inflation", inputs=instance.identity_inputs, targets=targets, is_green=is_green)
        if is_green:
            assert instance.refined.best.refinement is not None
            name = "depth" if len(instance.refined.best.refinement.block_fits) > 1 else "edges"
            self.add_row(name, error=error, inflated=inflated, fixed=fixed, freedom=freedom)

    def is_decidable(self, pose: Pose, view: LabeledView, label: PoseLabel, is_scale_observable: bool) -> bool:
        if not (label.is_decidable and label.is_look_alike):
            return label.is_decidable
        is_scaled = view.objects[label.object_index].look_alike_kind in ("larger", "longer")
        return (is_scale_observable and is_scaled) or has_differing_edges(self._mesh, pose, view, label.object_index)

    def _add_synthetic_look_alike(self, instance: VerifiedInstance, targets: list[float], has_depth: bool) -> None:
        """Add the correct `instance` again as a negative, with the extra edges that one more hole would give."""
        refined = instance.refined
        if samples := remove_random_hole(refined.best.evidence.samples, self.rng):
            inputs = instance.identity_inputs.copy()
            columns = [IDENTITY_INPUT_NAMES.index(name) for name in EXTRA_EDGE_FEATURE_NAMES]
            inputs[columns] = compute_extra_edge_features(refined.best, samples, instance.context, refined.occlusion)
            targets = [Outcome.SIMILAR_PART, *targets[1:]]
            self.add_row("identity", inputs=inputs, targets=targets, has_depth=has_depth)


def collect_single_view_samples(directory: Path, batch: SceneBatch, with_hypotheses: bool) -> Samples:
    """Search the batch's scenes, one view at a time, with the weights that the package has now."""
    model, scenes = load_batch(directory, batch)
    prepared = PreparedModel.from_model(model)
    collector = _SampleCollector(batch.part_index, model)
    # The hypotheses are many, so the first view of each scene gives enough.
    for rendered in (view for views in scenes for view in views[: 1 if with_hypotheses else None]):
        views = [View(rendered.image, rendered.camera)]
        if rendered.depth is not None:
            views.append(View(rendered.image, rendered.camera, rendered.depth))
            if collector.rng.random() < DEPTH_ONLY_PROBABILITY:
                views.append(View(None, rendered.camera, rendered.depth))
        for view in views:
            has_depth = view.depth is not None
            search = ViewSearch(view, [[prepared]], SETTINGS, UNSCREENED_OPTIONS, is_traced=with_hypotheses)
            list(search.run_rounds())
            for instance in search.verify_instances():
                collector.add_instance(instance, rendered, has_depth)
            if collector.rng.random() < BENT_MODEL_PROBABILITY and _is_ordinary(rendered):
                for instance in _verify_bent_model(search.contexts[0], collector.rng):
                    label = label_pose(instance.refined.step_fit.pose, model.part, rendered, has_depth)
                    collector.add_identity(instance, rendered._replace(scene_kind="bent"), label, has_depth)
            if with_hypotheses:
                for hypotheses in _list_hypotheses(search, prepared, collector.rng):
                    collector.add_hypotheses(hypotheses, rendered, has_depth)
    return collector.build_samples()


def _verify_bent_model(context: ViewContext, rng: np.random.Generator) -> list[VerifiedInstance]:
    """Bent parts without rendering: verify the probable instances again, with the model bent instead of the parts."""
    (model,) = context.frame.models
    part = model.part
    deviation = part.diameter * sample_log_uniform(rng, *BENT_DEVIATION_RANGE_DIAMETERS)
    vertices = bend_mesh(Mesh(part.vertices, part.faces), part.diameter, deviation, rng)
    frame = replace(context.frame, models=[replace(model, part=replace(part, vertices=vertices))])
    bent_context = replace(context, frame=frame)
    instances = (verify_instance(each, bent_context) for each in context.instances if each.log_odds[0] > 0)
    return list(filter(None, instances))


def collect_joint_samples(directory: Path, batch: SceneBatch) -> Samples:
    """Fuse all views and two views of each scene that has several, with depth too if it has any."""
    model, scenes = load_batch(directory, batch)
    prepared = PreparedModel.from_model(model)
    collector = _SampleCollector(batch.part_index, model)
    jobs = [
        (views, has_depth)
        for scene in scenes
        for views in (scene, scene[:0:-1])
        for has_depth in {False, scene[0].depth is not None}
        if len(scene) > 1
    ]
    for scene, has_depth in jobs:
        searches: list[ViewSearch] = []
        for rendered in scene:
            view = View(
                rendered.image, rendered.camera, rendered.depth if has_depth else None, rendered.world_from_camera
            )
            search = ViewSearch(view, [[prepared]], SETTINGS, DetectionOptions())
            search.seed_from_views(searches)
            list(search.run_rounds())
            searches.append(search)
        for index, search in enumerate(searches):
            search.seed_from_views(searches[index + 1 :])
        for instance in fuse_instances(searches, [search.verify_instances() for search in searches]):
            supporting = instance.associated.supporting
            rendered = scene[supporting[0].view_index]
            fused = instance.fused_pose
            true_from_reported = rendered.true_world_from_camera.inverse() @ rendered.world_from_camera
            pose = true_from_reported @ fused.pose
            label = label_pose(pose, model.part, rendered, is_scale_observable=True)
            probability = compute_error_bounds(fused.covariance, fused.pose, model.part, SETTINGS).tolerance_probability
            if collector.is_decidable(pose, rendered, label, is_scale_observable=True):
                mirrored_odds = min(member.verified.mirrored_odds for member in supporting)
                outcome = _classify_outcome(label, rival_errors=())
                targets = _make_identity_targets(
                    outcome, label, rendered, instance.associated.margin, mirrored_odds, probability
                )
                collector.add_row("joint", inputs=instance.joint_inputs, targets=[*targets, False], has_depth=has_depth)
            if label.error < 1 and len(supporting) > 1 and probability > CONFIDENCE and _is_ordinary(rendered):
                collector.add_fused_error(pose, fused.covariance, rendered, label)
    return collector.build_samples()


def make_inflation_targets(error: FloatArray, inflated: FloatArray, fixed: FloatArray, freedom: int) -> FloatArray:
    """Return the columns that `verifier_training.compute_inflation_loss` reads.

    In the axes that whiten `inflated` + `fixed` and diagonalise `inflated`, they are the six squared errors, the six
    variances of `inflated`, and then `freedom`.
    """
    variances, axes = linalg.eigh(inflated, inflated + fixed + REGULARIZATION * np.eye(6))
    return np.concatenate([np.square(error @ axes), variances.clip(0, 1), [freedom]])


def _is_ordinary(view: LabeledView) -> bool:
    """The covariance is calibrated on realistic images of parts within ordinary manufacturing tolerances."""
    return view.scene_kind not in ("bent", "rasterized")


def _classify_outcome(label: PoseLabel, rival_errors: Sequence[float]) -> Outcome:
    if label.error < 1:
        return Outcome.CORRECT
    if label.is_look_alike:
        return Outcome.SIMILAR_PART
    return Outcome.RIVAL if min(rival_errors, default=np.inf) < min(label.error, MAX_IMPRECISE_ERROR) else Outcome.OTHER


def _make_identity_targets(
    outcome: Outcome,
    label: PoseLabel,
    view: LabeledView,
    margin: float,
    mirrored_odds: float,
    tolerance_probability: float,
) -> list[float]:
    """Return the columns that `compute_identity_loss` reads, except the last: whether the rivals are labelled."""
    weight = HAZARD_WEIGHT if view.scene_kind in ("mirror_walls", "bent") else 1.0
    visible_fraction = view.objects[label.object_index].visible_fraction if outcome == Outcome.CORRECT else 0.0
    return [outcome, weight, max(margin, -30), mirrored_odds, tolerance_probability, visible_fraction]


def _list_hypotheses(search: ViewSearch, prepared: PreparedModel, rng: np.random.Generator) -> list[Hypotheses]:
    """Return a sample of all aligned poses scored alone, and the instances' hypotheses scored in the scene."""
    context = search.contexts[0]
    frame = context.frame
    groups = [
        instance.select_rows(np.arange(len(instance))[:MAX_INSTANCE_HYPOTHESIS_COUNT]) for instance in context.instances
    ]
    lists = [Hypotheses.concatenate(groups)] if groups else []
    if aligned := search.build_stage_poses().get(ALIGNMENT_STAGE):
        rows = rng.permutation(len(aligned))[:MAX_HYPOTHESIS_COUNT]
        poses = np.array([prepared.model.part.to_centered_pose(aligned[row]).matrix for row in rows])
        occlusion_map = make_occlusion_map(len(frame.edge_map.edgels.pixels), frame.detection_image.pinhole)
        matcher = ModelMatcher(0, prepared, frame, DetectionOptions())
        lists.append(matcher.score_poses(poses, occlusion_map, np.zeros(len(poses), np.int64)))
    return lists
