"""The detected parts and the bin as moveit_msgs/CollisionObject."""

from collections.abc import Callable, Mapping
from typing import Any

from robust_perception.geometry.pose import Pose
from robust_perception.workcell import messages
from robust_perception.workcell.messages import MessageFields
from robust_perception.workcell.reference_frames import PartReferenceFrame
from robust_perception.workcell.report import FrameResult

COLLISION_OBJECT_TYPE = "moveit_msgs/msg/CollisionObject"
ADD_OPERATION = 0  # Replaces an object with the same id.
REMOVE_OPERATION = 1
BOX_PRIMITIVE_TYPE = 1  # Of shape_msgs/SolidPrimitive.


class CollisionObjectBuilder:
    """Builds the messages that take a planning scene from the previous frame to the next. Ids start with `prefix`."""

    def __init__(self, prefix: str, make_message: Callable[[str, MessageFields], Any]) -> None:
        self._make_message = make_message
        self._prefix = prefix
        self._published_ids: set[str] = set()
        self._meshes: dict[PartReferenceFrame, Any] = {}  # shape_msgs/Mesh in the reference frame; slow to build.

    def build_objects(
        self, frame_result: FrameResult, reference_frames: Mapping[str, PartReferenceFrame]
    ) -> list[MessageFields]:
        """A frame that was not searched leaves the scene unchanged."""
        if frame_result.camera_result is None or frame_result.is_fault:
            return []
        shapes: dict[str, MessageFields] = {}
        identity = messages.build_pose(Pose.identity())
        for tracked in frame_result.tracked_detections:
            detection = tracked.detection
            shapes[f"{self._prefix}/{messages.make_frame_name(detection.part)}_{tracked.track_id}"] = {
                "pose": messages.build_pose(detection.pose),
                "meshes": [self._get_mesh(reference_frames[detection.part])],
                "mesh_poses": [identity],
            }
        if frame_result.bin:
            boxes = frame_result.bin.make_boxes()
            shapes[f"{self._prefix}/bin"] = {
                "pose": identity,
                "primitives": [{"type": BOX_PRIMITIVE_TYPE, "dimensions": size} for _, size in boxes],
                "primitive_poses": [messages.build_pose(pose) for pose, _ in boxes],
            }
        header = messages.build_result_header(frame_result)
        removed_ids = sorted(self._published_ids - shapes.keys())
        self._published_ids = set(shapes)
        return [
            *({"header": header, "id": name, "operation": REMOVE_OPERATION} for name in removed_ids),
            *({"header": header, "id": name, "operation": ADD_OPERATION, **shape} for name, shape in shapes.items()),
        ]

    def _get_mesh(self, reference_frame: PartReferenceFrame) -> Any:
        if reference_frame not in self._meshes:
            part = reference_frame.part
            vertices = reference_frame.to_centered_pose(Pose.identity()).apply(part.vertices)
            fields = {
                "vertices": [messages.build_vector(vertex) for vertex in vertices],
                "triangles": [{"vertex_indices": face} for face in part.faces],
            }
            self._meshes[reference_frame] = self._make_message("shape_msgs/msg/Mesh", fields)
        return self._meshes[reference_frame]
