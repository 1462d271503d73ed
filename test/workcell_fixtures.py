"""Scenes, messages and bags for the tests of the workcell, the node and replay."""

from functools import cache

import cv2
import numpy as np
from rosbags.rosbag2 import CompressionFormat, StoragePlugin, Writer
from scipy.spatial.transform import Rotation

from robust_perception.geometry.pose import Pose
from robust_perception.replay.types import get_typestore, make_message, serialize_message
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part
from robust_perception.workcell import messages
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, COMPRESSED_IMAGE_TYPE, IMAGE_TYPE, TF_MESSAGE_TYPE

SECOND_NS = 10**9
START_NS = 1_700_000_000 * SECOND_NS
CAMERA_FRAME_ID = "optical"
SEED = 24  # All three instances are green in the first image.


def make_bin(instance_count=3, camera=None):
    return SimulatedBin([demo_part()], camera or demo_camera(), DEMO_DISTANCE, instance_count, SEED, layout="spread")


@cache
def get_scene():
    """Return a shared, read-only make_bin(). Rendering from it would make the noise depend on the test order."""
    return make_bin()


@cache
def render_image():
    return make_bin().photograph()


@cache
def render_empty_image():
    scene = make_bin()
    scene.photograph()
    for _ in range(3):
        scene.remove(0)
    return scene.photograph()


def make_pose(translation=(0, 0, 0), rotation_vector=(0, 0, 0)):
    return Pose(Rotation.from_rotvec(rotation_vector).as_matrix(), np.array(translation, float))


def make_orbit_pose(angle_rad):
    """Return the pose of the camera of get_scene() after a rotation about the y axis through the bin's centre."""
    center = get_scene().camera_from_bin.translation
    return make_pose(center, (0, angle_rad, 0)) @ make_pose(-center)


def compute_normalized_error(pose, ground_truth_poses):
    """Return the demo part's maximum point displacement to the nearest ground-truth pose, in diameters."""
    part = demo_part()
    estimated_points = pose.apply(part.hull + part.centre)
    displacement = min(
        np.linalg.norm(ground_truth.apply(part.hull @ rotation.T + part.centre) - estimated_points, axis=1).max()
        for ground_truth in ground_truth_poses
        for rotation in part.symmetry.rotations
    )
    return displacement / part.diameter


def get_ground_truth_poses(target_from_camera=None):
    """Return target_from_cad for the parts of get_scene(). The default target frame is the unmoved camera's."""
    return [(target_from_camera or Pose.identity()) @ instance.pose for instance in get_scene().truth]


def parse_pose(source):
    """Convert a geometry_msgs/Pose, or a detection of a JSON record."""
    if isinstance(source, dict):
        return Pose.from_quaternion(source["position"], source["orientation"])
    position = [getattr(source.position, axis) for axis in "xyz"]
    orientation = [getattr(source.orientation, axis) for axis in "xyzw"]
    return Pose.from_quaternion(position, orientation)


def build_image_fields(stamp_ns, pixels, frame_id=CAMERA_FRAME_ID):
    return messages.build_image(stamp_ns, frame_id, pixels)


def build_png_fields(stamp_ns, pixels):
    data = cv2.imencode(".png", pixels)[1].ravel()
    return {"header": messages.build_header(stamp_ns, CAMERA_FRAME_ID), "format": "png", "data": data}


def build_point_cloud_fields(stamp_ns, depth, frame_id=CAMERA_FRAME_ID):
    """`depth` is in metres, on the pixels of the demo camera."""
    height, width = depth.shape
    rays = demo_camera().unproject(np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1))
    points = (rays / rays[..., 2:] * depth[..., None]).astype("<f4")
    return {
        "header": messages.build_header(stamp_ns, frame_id),
        "height": height,
        "width": width,
        "fields": [{"name": name, "offset": 4 * index, "datatype": 7, "count": 1} for index, name in enumerate("xyz")],
        "point_step": 12,
        "row_step": 12 * width,
        "data": points.view(np.uint8).ravel(),
    }


def build_camera_info_fields(camera=None):
    """Build a CameraInfo with a zero stamp, as many drivers publish."""
    return messages.build_camera_info(0, CAMERA_FRAME_ID, camera or demo_camera())


def build_tf_fields(stamp_ns, parent_frame, child_frame, parent_from_child):
    sample = [*parent_from_child.translation, *parent_from_child.quaternion]
    return {"transforms": [messages.build_transform(stamp_ns, parent_frame, child_frame, sample)]}


def make_transforms(stamp_ns, parent_frame, child_frame, parent_from_child):
    """Return a list of one TransformStamped message."""
    fields = build_tf_fields(stamp_ns, parent_frame, child_frame, parent_from_child)
    return make_message(TF_MESSAGE_TYPE, fields).transforms


def make_camera_entries(images, namespace="/camera", compressed=False):
    """Return (topic, message_type, log_time_ns, fields) at 10 Hz. The CameraInfo is logged after the first image."""
    entries = [(f"{namespace}/camera_info", CAMERA_INFO_TYPE, START_NS + 1, build_camera_info_fields())]
    for index, pixels in enumerate(images):
        stamp_ns = START_NS + index * SECOND_NS // 10
        if compressed:
            fields = build_png_fields(stamp_ns, pixels)
            entries.append((f"{namespace}/image_raw/compressed", COMPRESSED_IMAGE_TYPE, stamp_ns, fields))
        else:
            entries.append((f"{namespace}/image_raw", IMAGE_TYPE, stamp_ns, build_image_fields(stamp_ns, pixels)))
    return entries


def write_bag(path, entries, storage=StoragePlugin.MCAP, compression=None):
    """Write `entries` in order of log time. Fields of type bytes are written without serialisation."""
    writer = Writer(path, version=9, storage_plugin=storage)
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, message_type, log_time_ns, fields in sorted(entries, key=lambda entry: entry[2]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message_type, typestore=get_typestore())
            data = fields if isinstance(fields, bytes) else serialize_message(message_type, fields)
            writer.write(connections[topic], log_time_ns, data)
    return path
