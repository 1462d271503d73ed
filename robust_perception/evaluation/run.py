"""Train a dataset's parts and recognize its targets. The recognizer has no access to the ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING

from robust_perception.errors import InputError
from robust_perception.evaluation.dataset import Dataset, Target
from robust_perception.evaluation.metrics import TargetEvaluation, evaluate_target
from robust_perception.evaluation.pose_error import PoseErrorMetrics
from robust_perception.evaluation.stage_recall import InstanceTrace, trace_instances
from robust_perception.evaluation.views import list_frames, load_views
from robust_perception.evaluation.vsd import compute_vsd_errors
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.model_cache import load_or_train_named_model
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.results import Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.training import ProgressCallback, train

if TYPE_CHECKING:
    from robust_perception.grasping.gripper import Gripper
    from robust_perception.grasping.planner import GraspPlanner

VSD_OCCLUSION_TOLERANCE_M = 0.015  # BOP's delta
ITODD_VSD_OCCLUSION_TOLERANCE_M = 0.005


@dataclass(frozen=True)
class EvaluationOptions:
    settings: Settings = field(default_factory=Settings)
    distance_range: tuple[float, float] | None = None  # meters; None: from the dataset's workspace.json
    tolerance: float = 0.1  # diameters, for scoring only
    model_directory: Path | None = None  # caches the trained models
    stage_recall: bool = True  # recognize each target a second time, recording each stage's hypotheses
    declare_symmetry: bool = False  # train with the symmetries of models_info.json
    use_depth: bool = False
    view_count: int = 1  # per sensor
    gripper: "Gripper | None" = None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`target_evaluations` and `instance_traces` cover only the targets that have ground truth."""

    parts: dict[int, Part] = field(default_factory=dict)
    results: dict[Target, Result] = field(default_factory=dict)
    target_evaluations: list[TargetEvaluation] = field(default_factory=list)
    instance_traces: list[InstanceTrace] = field(default_factory=list)


def evaluate_dataset(
    dataset: Dataset, targets: Sequence[Target], options: EvaluationOptions, progress: ProgressCallback
) -> Evaluation:
    """Recognize each target independently. Call `validate_dataset` first, so that no error follows a training."""
    evaluation = Evaluation()
    for obj_id, model in iterate_models(dataset, targets, options):
        evaluation.parts[obj_id] = model.part
        recognizer = Recognizer([model], options.settings)
        recognizer.warm_up(options.use_depth)
        grasp_planner = _make_grasp_planner(options.gripper, model.part) if options.gripper else None
        for target in (target for target in targets if target.obj_id == obj_id):
            _add_target_result(evaluation, dataset, target, recognizer, grasp_planner, options)
            progress(len(evaluation.results), len(targets))
    return replace(evaluation, results={target: evaluation.results[target] for target in targets})


def iterate_models(
    dataset: Dataset, targets: Sequence[Target], options: EvaluationOptions
) -> Iterator[tuple[int, Model]]:
    """Yield each part's obj_id and its model, trained for the camera of its first target."""
    for obj_id in sorted({target.obj_id for target in targets}):
        first_target = next(target for target in targets if target.obj_id == obj_id)
        _, camera = dataset.load_view(first_target)
        settings = _make_training_settings(dataset, obj_id, options)
        part = dataset.load_part(obj_id, options.declare_symmetry)
        if options.model_directory is None:
            yield obj_id, train(part, camera, settings)
        else:
            directory = options.model_directory / ("declared_symmetry" if options.declare_symmetry else "")
            yield obj_id, load_or_train_named_model(part, camera, settings, directory)


def recognize_timed(recognizer: Recognizer, views: list[View], grasp_planner: "GraspPlanner | None" = None) -> Result:
    """Recognize without tracking state, timed from the decoded images to the result."""
    recognizer.reset()
    start = perf_counter()
    result = recognizer.recognize_views(views)
    if grasp_planner:
        result = grasp_planner.add_grasps(result, views)
    return replace(result, seconds=perf_counter() - start)


def _make_grasp_planner(gripper: "Gripper", part: Part) -> "GraspPlanner":
    from robust_perception.grasping.planner import GraspPlanner  # deferred: slow to import

    return GraspPlanner(gripper, [part])


def _make_training_settings(dataset: Dataset, obj_id: int, options: EvaluationOptions) -> TrainingSettings:
    return TrainingSettings(*(options.distance_range or dataset.read_distance_range(obj_id)))


def validate_dataset(dataset: Dataset, targets: Sequence[Target], options: EvaluationOptions) -> None:
    """Read all metadata that `targets` need. Each reader raises InputError for a missing or malformed file."""
    dataset.read_groups()
    for target in targets:
        frames = list_frames(dataset, target, options.view_count)
        for frame in frames:
            dataset.find_image_path(frame)
            dataset.read_camera_matrix(frame)
            if len(frames) > 1:
                dataset.read_camera_from_world(frame)
        if options.use_depth:
            dataset.find_depth_path(frames[0])
            dataset.read_depth_scale(frames[0])
        _make_training_settings(dataset, target.obj_id, options)
        mesh_path = dataset.get_mesh_path(target.obj_id)
        if not mesh_path.is_file():
            raise InputError(f"The mesh {mesh_path} is missing. Add it, or remove its targets.")
        if dataset.read_instances(target) is not None or options.declare_symmetry:
            dataset.read_model_info(target.obj_id)


def _add_target_result(
    evaluation: Evaluation,
    dataset: Dataset,
    target: Target,
    recognizer: Recognizer,
    grasp_planner: "GraspPlanner | None",
    options: EvaluationOptions,
) -> None:
    """Recognize `target`, compare the result with the ground truth if there is any, and add both to `evaluation`."""
    views = load_views(dataset, target, options.view_count, options.use_depth)
    camera = views[0].camera
    result = recognize_timed(recognizer, views, grasp_planner)
    evaluation.results[target] = result
    instances = dataset.read_instances(target)
    if instances is None:
        return
    error_metrics = PoseErrorMetrics.from_part(evaluation.parts[target.obj_id], dataset.read_model_info(target.obj_id))
    target_evaluation = evaluate_target(target, result, instances, error_metrics, camera, options.tolerance)
    target_evaluation = _add_vsd_errors(target_evaluation, dataset, evaluation.parts[target.obj_id], camera)
    stage_poses: dict[str, list[Pose]] = {}
    if options.stage_recall and target_evaluation.pickable_indices:
        recognizer.reset()
        recognizer.recognize_views(views, stage_poses)
    evaluation.target_evaluations.append(target_evaluation)
    evaluation.instance_traces.extend(trace_instances(target_evaluation, stage_poses))


def _add_vsd_errors(evaluation: TargetEvaluation, dataset: Dataset, part: Part, camera: Camera) -> TargetEvaluation:
    """Return `evaluation` with its VSD errors, or unchanged if the target has no readable depth image."""
    try:
        depth = dataset.load_depth(dataset.get_frame(evaluation.target), camera)
    except InputError:
        return evaluation
    is_itodd = dataset.root.resolve().name.startswith("itodd")
    vsd_errors = compute_vsd_errors(
        part,
        evaluation.error_metrics.model_info.diameter,
        [detection.pose for detection in evaluation.detections],
        [instance.pose for instance in evaluation.instances],
        depth,
        camera,
        ITODD_VSD_OCCLUSION_TOLERANCE_M if is_itodd else VSD_OCCLUSION_TOLERANCE_M,
    )
    return replace(evaluation, vsd_errors=vsd_errors)
