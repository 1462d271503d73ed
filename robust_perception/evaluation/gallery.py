"""Image crops of the missed instances and of the false positives."""

import cv2
import numpy as np

from robust_perception.array_types import ImageArray, UInt8Array
from robust_perception.evaluation.dataset import Dataset, Target
from robust_perception.evaluation.metrics import SURFACE_ERROR, TargetEvaluation
from robust_perception.evaluation.stage_recall import InstanceTrace
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.rendering.edge_mesh import EdgeMesh
from robust_perception.rendering.edges import sample_visible_edges
from robust_perception.visualization import html

MAX_CROP_COUNT = 48  # Per gallery.
CROP_SIZE_PX = 180
CROP_SIZE_DIAMETERS = 1.3
EDGE_SPACING_PX = 0.7  # Dense enough to draw edges without gaps.
GROUND_TRUTH_COLOR = (255, 220, 0)  # BGR cyan
FALSE_POSITIVE_COLOR = (255, 0, 255)  # BGR magenta


class Gallery:
    def __init__(self, dataset: Dataset, parts: dict[int, Part]) -> None:
        self._dataset = dataset
        self._parts = parts
        self._meshes = {obj_id: EdgeMesh.from_part(part) for obj_id, part in parts.items()}

    def render_misses(self, traces: list[InstanceTrace]) -> html.Html:
        """Render missed instances, sampled evenly from the whole dataset."""
        missed = [trace for trace in traces if not trace.is_detected]
        stride = len(missed) // (MAX_CROP_COUNT + 1) + 1
        crops = []
        for trace in missed[::stride]:
            instance = trace.evaluation.instances[trace.instance_index]
            caption = f"{instance.visible_fraction:.0%} visible, {trace.outcome}"
            crops.append(self._render_crop(trace.evaluation.target, instance.pose, GROUND_TRUTH_COLOR, caption))
        return html.build_gallery(crops)

    def render_false_positives(self, evaluations: list[TargetEvaluation]) -> html.Html:
        """Render unmatched detections: green ones first, then by descending score."""
        false_positives = [
            (evaluation.target, detection, evaluation.errors[index, :, SURFACE_ERROR].min(initial=np.inf))
            for evaluation in evaluations
            for index, detection in enumerate(evaluation.detections)
            if index not in evaluation.matches
        ]
        false_positives.sort(key=lambda entry: (entry[1].light != "green", -entry[1].score))
        crops = []
        for target, detection, error in false_positives[:MAX_CROP_COUNT]:
            error_text = f"{error:.2f} diameters from the ground truth" if np.isfinite(error) else "the part is absent"
            caption = f"{detection.light}, score {detection.score:.3f}, {error_text}"
            crops.append(self._render_crop(target, detection.pose, FALSE_POSITIVE_COLOR, caption))
        return html.build_gallery(crops)

    def _render_crop(
        self, target: Target, camera_from_cad: Pose, color: tuple[int, int, int], caption: str
    ) -> html.Html:
        """Render the image around the pose, without and with the part's edges."""
        part = self._parts[target.obj_id]
        camera_from_part = part.to_centered_pose(camera_from_cad)
        x, y, z = camera_from_part.translation.tolist()
        focal = CROP_SIZE_PX * z / (CROP_SIZE_DIAMETERS * part.diameter)
        cx = CROP_SIZE_PX / 2 - focal * x / z
        cy = CROP_SIZE_PX / 2 - focal * y / z
        pinhole = Pinhole(focal, cx, cy, CROP_SIZE_PX, CROP_SIZE_PX)
        crop = _crop_image(*self._dataset.load_view(target), pinhole)
        edges = sample_visible_edges(self._meshes[target.obj_id], camera_from_part, pinhole, EDGE_SPACING_PX)
        columns, rows = np.round(edges.pixels).astype(int).T
        overlay = crop.copy()
        overlay[rows, columns] = color
        target_text = f"scene {target.scene_id}, image {target.im_id}, part {target.obj_id}"
        return html.build_image(np.hstack([crop, overlay]), f"{target_text}: {caption}")


def _crop_image(image: ImageArray, camera: Camera, pinhole: Pinhole) -> UInt8Array:
    """Resample `image` for the intrinsics `pinhole`, as BGR with its contrast stretched."""
    matrix = np.array([[pinhole.focal, 0, pinhole.cx], [0, pinhole.focal, pinhole.cy], [0, 0, 1]])
    crop_from_image = (matrix @ np.linalg.inv(camera.matrix))[:2]
    crop = np.atleast_3d(cv2.warpAffine(image, crop_from_image, (pinhole.width, pinhole.height))).astype(float)
    return np.asarray((crop - crop.min()) / max(np.ptp(crop), 1) * np.full(3, 255), np.uint8)
