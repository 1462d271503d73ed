"""Shared by the benchmarks: the messages of one camera frame, for a bag or for a node."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from robust_perception.array_types import Float32Array, ImageArray
from robust_perception.geometry.camera import Camera
from robust_perception.replay.bag_writer import BagRecord, replace_bag
from robust_perception.replay.types import serialize_message
from robust_perception.workcell import messages
from robust_perception.workcell.messages import MessageFields
from robust_perception.workcell.stamps import SECOND_NS
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, POINT_CLOUD_TYPE

FRAME_ID = "optical"
IMAGE_TOPIC = "camera/image_raw"
DEPTH_TOPIC = "camera/depth/image_raw"
FLOAT32_DATATYPE = 7  # Of sensor_msgs/PointField.

Message = tuple[str, str, MessageFields]  # The topic, the type and the fields.
FrameBuilder = Callable[[int], list[Message]]  # Receives the stamp in nanoseconds.


def build_image_messages(
    camera: Camera, image: ImageArray | None, depth: Float32Array | None, stamp_ns: int
) -> list[Message]:
    camera_info = messages.build_camera_info(stamp_ns, FRAME_ID, camera)
    frame_messages = []
    if depth is not None:
        frame_messages.append(("camera/depth/camera_info", CAMERA_INFO_TYPE, camera_info))
        frame_messages.append((DEPTH_TOPIC, IMAGE_TYPE, messages.build_depth_image(stamp_ns, FRAME_ID, depth)))
    if image is not None:
        frame_messages.append(("camera/camera_info", CAMERA_INFO_TYPE, camera_info))
        frame_messages.append((IMAGE_TOPIC, IMAGE_TYPE, messages.build_image(stamp_ns, FRAME_ID, image)))
    return frame_messages


def build_cloud_messages(camera: Camera, image: ImageArray, depth: Float32Array, stamp_ns: int) -> list[Message]:
    """Return an image, and an organised cloud with 16 bytes per point (x, y, z and rgb), from a pinhole `camera`."""
    rows, columns = np.indices(depth.shape, np.float32)
    points = np.zeros((*depth.shape, 4), "<f4")
    points[..., 0] = (columns - camera.cx) / camera.fx * depth
    points[..., 1] = (rows - camera.cy) / camera.fy * depth
    points[..., 2] = depth
    cloud = {
        "header": messages.build_header(stamp_ns, FRAME_ID),
        "height": camera.height,
        "width": camera.width,
        "fields": [
            {"name": name, "offset": 4 * index, "datatype": FLOAT32_DATATYPE, "count": 1}
            for index, name in enumerate("xyz")
        ],
        "point_step": points.strides[1],
        "row_step": points.strides[0],
        "data": points.view(np.uint8).ravel(),
    }
    return [("camera/points", POINT_CLOUD_TYPE, cloud), *build_image_messages(camera, image, None, stamp_ns)]


def write_bag(path: Path, build_frame: FrameBuilder, frame_count: int) -> None:
    """Write `frame_count` frames at 1 Hz."""
    records = (
        BagRecord(f"/{topic}", message_type, stamp_ns, serialize_message(message_type, fields))
        for stamp_ns in range(SECOND_NS, (frame_count + 1) * SECOND_NS, SECOND_NS)
        for topic, message_type, fields in build_frame(stamp_ns)
    )
    replace_bag(path, records)
