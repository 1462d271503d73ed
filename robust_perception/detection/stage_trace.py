"""A record of the poses that leave each stage of detection, for the evaluation of recall by stage."""

from collections import defaultdict
from collections.abc import Sequence

from robust_perception.array_types import FloatArray
from robust_perception.detection.hypotheses import Hypotheses
from robust_perception.detection.preprocessing import PreprocessedFrame
from robust_perception.geometry.pose import Pose

VIEW_CLASSIFICATION_STAGE = "view classification"
COARSE_MATCHING_STAGE = "matching"
MEDIUM_MATCHING_STAGE = "deeper matching"
ALIGNMENT_STAGE = "alignment"
VERIFICATION_STAGE = "verification"


class StageTrace:
    def __init__(self) -> None:
        self._records: dict[str, list[tuple[int, FloatArray]]] = defaultdict(list)

    def record_poses(self, stage_name: str, model_index: int, poses: FloatArray) -> None:
        """Append a copy of `poses` (n, 3, 4) to the stage's record."""
        self._records[stage_name].extend((model_index, pose) for pose in poses.copy())

    def build_stage_poses(self, instances: Sequence[Hypotheses], frame: PreprocessedFrame) -> dict[str, list[Pose]]:
        """Return camera_from_cad for each stage's poses. The last stage has the best pose of each of `instances`."""
        verified = [(instance.model_indices[0], instance.poses[0]) for instance in instances]
        return {
            stage_name: [frame.compute_camera_from_cad(Pose.from_matrix(pose), index) for index, pose in records]
            for stage_name, records in {**self._records, VERIFICATION_STAGE: verified}.items()
        }
