"""Adds ranked, collision-free grasps to the green detections of a result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from robust_perception.array_types import FloatArray, IntArray
from robust_perception.diagnosis.bounds import get_symmetry_projection
from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose, translate_covariance
from robust_perception.grasping.bin import Bin
from robust_perception.grasping.blockers import describe_blocker
from robust_perception.grasping.candidates import GRIPS
from robust_perception.grasping.depth_grid import make_grid_pinhole
from robust_perception.grasping.free_space import PartObstacle, build_free_space, compute_covered_fraction
from robust_perception.grasping.generation import make_candidates
from robust_perception.grasping.gripper import Gripper, ParallelGripper
from robust_perception.grasping.part_rendering import render_part
from robust_perception.grasping.selection import (
    BOUND_SIGMAS,
    MAX_GRASP_COUNT,
    GripperVolumes,
    Obstacles,
    Selection,
    Target,
    select_grasps,
)
from robust_perception.results import Detection, Grasp, Result, Rival
from robust_perception.sensors.view import View

GRID_CELLS_PER_DIAMETER = 70  # Of the smallest green part.
BIN_MARGIN_M = 0.001  # For the error of the bin's pose and size.
# Without depth, the error along the line of sight is as large as a part's wall is high, and the space beside it is
# unmeasured. Deeper fingers risk a collision and shallower ones only a miss, so the one-sided 95% quantile applies.
IMAGE_ONLY_ENGAGEMENT_SIGMAS = 1.65
MIN_SUPPORT_SCORE = 0.5  # A less probable pose is an obstacle, but no evidence of free space.
MAX_UNCOVERED_FRACTION = 0.05  # A part with more of its silhouette covered lies under another.
MIN_VISIBLE_FRACTION = 0.9  # Or an undetected object lies on the part.


@dataclass(frozen=True, eq=False)
class _ViewPlan:
    """What one view gives for one green."""

    selection: Selection
    rejection_causes: IntArray
    covered_fraction: float


class GraspPlanner:
    """Generates each part's grasp candidates once, and then selects among them for each frame."""

    def __init__(self, gripper: Gripper, parts: Sequence[Part]) -> None:
        self.gripper = gripper
        self._parts = {part.name: part for part in parts}
        self._candidates = {part.name: make_candidates(part, gripper) for part in parts}
        self._volumes = _make_gripper_volumes(gripper)
        if parts:
            self._load_kernels(parts[0])

    def add_grasps(self, result: Result, views: Sequence[View], bin: Bin | None = None) -> Result:
        """Give each green its `grasps` or its `grasp_blocker`, and sort the greens into their pick order.

        `views` and `bin` are in the frame of the detections, whose poses are those of the CAD frame. A grasp is free
        if one view with depth shows it to be, or the first view if none has depth. Tilt is measured from the bin's
        vertical, or without a bin from the first view's optical axis.
        """
        self._validate_inputs(result, views)
        labels = [label for label, detection in enumerate(result.detections) if detection.light == "green"]
        if not labels:
            return result
        down = -bin.world_from_bin.rotation[:, 2] if bin else views[0].world_from_camera.rotation[:, 2]
        used_views = [view for view in views if view.depth is not None] or views[:1]
        plans_by_view = [self._plan_view(result.detections, labels, view, bin, down) for view in used_views]
        ranked_greens = [
            self._merge_plans(result.detections[label], label, plans)
            for label, plans in zip(labels, zip(*plans_by_view, strict=True), strict=True)
        ]
        greens = [detection for _, detection in sorted(ranked_greens, key=lambda item: item[0])]
        others = [detection for detection in result.detections if detection.light != "green"]
        return replace(result, detections=(*greens, *others))

    def _validate_inputs(self, result: Result, views: Sequence[View]) -> None:
        if result.greens and not views:
            raise InputError("views is empty. Give the views in which the parts were detected.")
        for detection in result.detections:
            for name in (detection.part, *(rival.part for rival in detection.rivals)):
                if name not in self._parts:
                    raise InputError(f"The part {name!r} is not among the planner's parts {list(self._parts)}.")

    def _plan_view(
        self, detections: Sequence[Detection], labels: Sequence[int], view: View, bin: Bin | None, down: FloatArray
    ) -> list[_ViewPlan]:
        """Return a plan for each detection index in `labels`."""
        lens_from_world = view.camera.lens_from_camera @ view.world_from_camera.inverse()
        sigmas = IMAGE_ONLY_ENGAGEMENT_SIGMAS if view.depth is None else BOUND_SIGMAS
        targets = [self._make_target(label, item, lens_from_world, sigmas) for label, item in enumerate(detections)]
        diameter = min(targets[label].diameter for label in labels)
        distance = max(float(np.median([targets[label].center[2] for label in labels])), diameter)
        pinhole = make_grid_pinhole(view.camera, diameter / GRID_CELLS_PER_DIAMETER, distance)
        part_obstacles = self._render_obstacles(detections, targets, lens_from_world, pinhole)
        space = build_free_space(view, pinhole, part_obstacles, distance, diameter, is_bin_known=bin is not None)
        obstacles = Obstacles(space, _pack_bin_boxes(bin, lens_from_world), tuple(lens_from_world.rotation @ down))
        own_obstacles = {obstacle.label: obstacle for obstacle in part_obstacles if not obstacle.is_rival}
        plans = []
        for label in labels:
            detection = detections[label]
            candidates = self._candidates[detection.part]
            selection, causes = select_grasps(candidates, targets[label], self._volumes, obstacles)
            is_rendered = len(selection.qualities) > 0 and label in own_obstacles
            covered_fraction = compute_covered_fraction(space, own_obstacles[label]) if is_rendered else 1.0
            plans.append(_ViewPlan(selection, causes, covered_fraction))
        return plans

    def _make_target(self, label: int, detection: Detection, lens_from_world: Pose, engagement_sigmas: float) -> Target:
        part = self._parts[detection.part]
        world_from_center = part.to_centered_pose(detection.pose)
        lever_arm = world_from_center.translation - detection.pose.translation
        jacobian = np.zeros((6, 6))
        jacobian[:3, :3] = jacobian[3:, 3:] = lens_from_world.rotation
        jacobian = jacobian @ get_symmetry_projection(world_from_center, part)
        covariance = jacobian @ translate_covariance(detection.covariance, lever_arm) @ jacobian.T
        lens_from_center = lens_from_world @ world_from_center
        rotation, center = lens_from_center.rotation, lens_from_center.translation
        return Target(label, rotation, center, covariance, part.diameter, engagement_sigmas)

    def _render_obstacles(
        self, detections: Sequence[Detection], targets: Sequence[Target], lens_from_world: Pose, pinhole: Pinhole
    ) -> list[PartObstacle]:
        """Render each detection, and each yellow's rivals with that yellow's covariance."""
        obstacles = []
        for detection, target in zip(detections, targets, strict=True):
            rivals = () if detection.light == "green" else detection.rivals
            hypotheses: list[Detection | Rival] = [detection, *rivals]
            for hypothesis in hypotheses:
                part = self._parts[hypothesis.part]
                lens_from_center = part.to_centered_pose(lens_from_world @ hypothesis.pose)
                is_support = hypothesis is detection and detection.score >= MIN_SUPPORT_SCORE
                rendering = render_part(part, lens_from_center, target.covariance, pinhole, is_support)
                if rendering is not None:
                    obstacles.append(PartObstacle(target.label, detection, rendering, hypothesis is not detection))
        return obstacles

    def _merge_plans(
        self, detection: Detection, label: int, plans: Sequence[_ViewPlan]
    ) -> tuple[tuple[bool, bool, float], Detection]:
        """Return the pick-order key of a green, and the green with the best distinct grasps of all views."""
        selection = _merge_selections([plan.selection for plan in plans])
        if not len(selection.qualities):
            blocker = describe_blocker(plans[0].rejection_causes, label)
            return (True, True, 0.0), replace(detection, grasps=(), grasp_blocker=blocker)
        grasps = self._make_grasps(detection, selection)
        is_covered = min(plan.covered_fraction for plan in plans) > MAX_UNCOVERED_FRACTION
        is_covered |= detection.visible_fraction < MIN_VISIBLE_FRACTION
        return (False, is_covered, -selection.qualities[0]), replace(detection, grasps=grasps, grasp_blocker=None)

    def _make_grasps(self, detection: Detection, selection: Selection) -> tuple[Grasp, ...]:
        """Return the grasps in the detection's frame."""
        _, indices, openings, retractions, margins = selection
        candidates = self._candidates[detection.part].select(indices)
        world_from_center = self._parts[detection.part].to_centered_pose(detection.pose)
        rotations = world_from_center.rotation @ candidates.rotations
        positions = world_from_center.apply(candidates.positions) - retractions[:, None] * rotations[:, :, 2]
        poses = map(Pose, rotations, positions)
        grips = (GRIPS[grip] for grip in candidates.grips)
        return tuple(map(Grasp, poses, openings.tolist(), (1000 * margins).tolist(), candidates.widths.tolist(), grips))

    def _load_kernels(self, part: Part) -> None:
        """Plan one synthetic frame, so that the first real frame compiles nothing."""
        distance = 5 * part.diameter
        pose = part.to_cad_pose(Pose(np.eye(3), np.array([0, 0, distance])))
        detection = Detection(part.name, "green", 1.0, pose, np.zeros((6, 6)), 0.0, 0.0, 1.0)
        view = View(None, Camera.pinhole(64, 64, 100.0), np.full((64, 64), distance + part.diameter, np.float32))
        self.add_grasps(Result((detection,)), [view])


def _merge_selections(selections: Sequence[Selection]) -> Selection:
    """Return the best grasps of all views, with each candidate once."""
    if len(selections) == 1:
        return selections[0]
    merged = Selection(*map(np.concatenate, zip(*selections, strict=True)))
    order = np.argsort(-merged.qualities, kind="stable")
    first_indices = np.sort(np.unique(merged.candidate_indices[order], return_index=True)[1])
    return Selection._make(column[order[first_indices[:MAX_GRASP_COUNT]]] for column in merged)


def _make_gripper_volumes(gripper: Gripper) -> GripperVolumes:
    tips = gripper.sweep_boxes(gripper.make_tip_boxes(0.0))
    body = gripper.sweep_boxes(gripper.make_body_boxes())
    contact_box = tips[0] * [1, 0, 1]
    max_tilt_rad = float(np.radians(gripper.max_tilt_deg))
    if isinstance(gripper, ParallelGripper):
        sides = np.append([-1.0, 1.0], np.zeros(len(body)))
        return GripperVolumes(np.concatenate([tips, body]), sides, contact_box, gripper.finger_thickness, max_tilt_rad)
    return GripperVolumes(body, np.zeros(len(body)), contact_box, 0.0, max_tilt_rad)


def _pack_bin_boxes(bin: Bin | None, lens_from_world: Pose) -> FloatArray:
    """Return `Obstacles.bin_boxes`."""
    boxes = bin.transform(lens_from_world).make_boxes() if bin else []
    return np.array([np.column_stack([pose.matrix, size / 2 + BIN_MARGIN_M]) for pose, size in boxes]).reshape(-1, 3, 5)
