"""The topics of a frame's result. The node publishes them and `replay` records them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from robust_perception.geometry.part import Part
from robust_perception.visualization.overlay import draw_overlay
from robust_perception.workcell import messages
from robust_perception.workcell.markers import build_markers
from robust_perception.workcell.messages import MessageFields
from robust_perception.workcell.report import FrameResult

TF_MESSAGE_TYPE = "tf2_msgs/msg/TFMessage"
IMAGE_TYPE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
POINT_CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
STRING_TYPE = "std_msgs/msg/String"
PARAMETERS_TOPIC = "/robust_perception/parameters"  # In bags recorded by the node: the next frame's parameters as JSON.
CAMERAS_TOPIC = "/robust_perception/cameras"  # In the same bags: the input topics as JSON.


@dataclass(frozen=True)
class Topic:
    """An output topic. `build_message` returns None if there is nothing to publish."""

    name: str
    message_type: str
    build_message: Callable[[FrameResult], MessageFields | None]


def make_result_topics(parts: Mapping[str, Part]) -> list[Topic]:
    """Return the topics in publishing order: those for robot control first, those for visualisation last."""
    build_candidates = partial(messages.build_detection_array, light="yellow")
    return [
        Topic("~/pose", "geometry_msgs/msg/PoseWithCovarianceStamped", messages.build_best_pose),
        Topic("~/poses", "geometry_msgs/msg/PoseArray", messages.build_pose_array),
        Topic("~/detections", "vision_msgs/msg/Detection3DArray", messages.build_detection_array),
        Topic("~/candidates", "vision_msgs/msg/Detection3DArray", build_candidates),
        Topic("~/grasps", "geometry_msgs/msg/PoseArray", messages.build_grasp_array),
        Topic("~/next_view", "geometry_msgs/msg/PoseStamped", messages.build_next_view),
        Topic("~/status", "diagnostic_msgs/msg/DiagnosticArray", messages.build_status_message),
        Topic("~/markers", "visualization_msgs/msg/MarkerArray", build_markers),
        Topic("~/overlay", IMAGE_TYPE, partial(_build_overlay, parts=parts)),
    ]


def _build_overlay(frame_result: FrameResult, parts: Mapping[str, Part]) -> MessageFields | None:
    camera_result = frame_result.camera_result
    if camera_result is None:
        return None
    track_ids = [tracked.track_id for tracked in frame_result.tracked_detections]
    overlay = draw_overlay(camera_result.image, camera_result.camera, camera_result.result, parts, ids=track_ids)
    return messages.build_image(frame_result.stamp_ns, camera_result.frame_id, overlay)


def get_camera_info_topic(image_topic: str) -> str:
    """Return the CameraInfo topic of `image_topic`, by image_transport's convention."""
    return image_topic.removesuffix("/compressed").removesuffix("/compressedDepth").rpartition("/")[0] + "/camera_info"


def is_rectified(image_topic: str) -> bool:
    """Return whether `image_topic` has one of image_proc's names for rectified images: image_rect, image_rect_color."""
    return "image_rect" in image_topic
