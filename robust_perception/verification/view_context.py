"""What verification needs to know about one view."""

from dataclasses import dataclass

import numpy as np

from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.occlusion_map import OcclusionMap
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.estimation.depth_residuals import DepthModality
from robust_perception.estimation.edge_residuals import EdgeModality
from robust_perception.estimation.residuals import Modality
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model
from robust_perception.sensors.depth_image import make_empty_depth_image
from robust_perception.verification.edge_evidence import EdgeEvidence, OcclusionContext, compute_edge_evidence


@dataclass(frozen=True, eq=False)
class ViewContext:
    """A frame after detection. Poses are of the centred parts, in the rectified frame."""

    frame: PreprocessedFrame
    instances: list[Hypotheses]
    occlusion_map: OcclusionMap

    @property
    def instances_in_roi(self) -> list[Hypotheses]:
        return [instance for instance in self.instances if self.frame.compute_roi_mask(instance.poses[:1, :, 3])[0]]

    @property
    def edge_modality(self) -> EdgeModality:
        frame = self.frame
        return EdgeModality(frame.refinement_image, frame.refinement_noise_sigma, frame.settings, frame.edge_field)

    @property
    def depth_modality(self) -> DepthModality | None:
        return None if self.frame.depth is None else DepthModality(self.frame.depth, self.frame.settings)

    @property
    def modalities(self) -> list[Modality]:
        depth_modality = self.depth_modality
        return [self.edge_modality, depth_modality] if depth_modality else [self.edge_modality]

    def get_occlusion_context(self, hypotheses: Hypotheses | None) -> OcclusionContext:
        """An instance's id is the one that most of its best hypothesis's edgels carry."""
        instance_id = -1
        if hypotheses is not None:
            edgel_indices = hypotheses.edgel_indices[0]
            instance_ids = self.occlusion_map.edgel_instance_ids[edgel_indices[edgel_indices >= 0]]
            unique_ids, counts = np.unique(np.append(instance_ids, -1), return_counts=True)
            instance_id = int(unique_ids[counts.argmax()])
        pinhole = self.frame.detection_image.pinhole
        depth = self.frame.depth or make_empty_depth_image(pinhole)
        return OcclusionContext(self.occlusion_map, pinhole, instance_id, depth)

    def measure_evidence(self, model: Model, pose: Pose, occlusion: OcclusionContext) -> EdgeEvidence:
        """Evaluate the edges at `pose` as it is, without refinement."""
        samples, measurements = self.edge_modality.measure_edges(model.mesh, pose, is_coarse=False)
        offsets = np.zeros(len(samples.labels))
        return compute_edge_evidence(samples, measurements, offsets, pose, model.mesh.radius, occlusion)
