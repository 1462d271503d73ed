"""Resolves the node's input topics from its remappings and parameters."""

from dataclasses import replace
from typing import Any

from robust_perception.errors import InputError
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.synchronizer import CameraTopics, make_camera_topics
from robust_perception.workcell.topics import (
    CAMERA_INFO_TYPE,
    COMPRESSED_IMAGE_TYPE,
    IMAGE_TYPE,
    POINT_CLOUD_TYPE,
    is_rectified,
)


def is_remapped(node: Any, topic: str) -> bool:
    return bool(node.resolve_topic_name(topic) != node.resolve_topic_name(topic, only_expand=True))


def derive_parameter_defaults(node: Any) -> dict[str, bool]:
    """Return the defaults that follow from the remappings. `replay` derives `rectified` by the same rule."""
    is_depth_only = not is_remapped(node, "image") and (is_remapped(node, "depth") or is_remapped(node, "points"))
    return {
        "use_image": not is_depth_only,
        "rectified": is_rectified(node.resolve_topic_name("depth" if is_depth_only else "image")),
    }


def resolve_cameras(node: Any, configuration: Configuration) -> list[CameraTopics]:
    """Return the topics of each camera. A CameraInfo topic is the sibling of its image, unless it is remapped."""
    settings = configuration.node
    use_depth = configuration.cell.use_depth

    def resolve_image_topic(name: str) -> str:
        topic = str(node.resolve_topic_name(name))
        return f"{topic}/compressed" if settings.compressed and not topic.endswith("/compressed") else topic

    depth_topic = node.resolve_topic_name("points" if is_remapped(node, "points") else "depth") if use_depth else ""
    first = make_camera_topics(resolve_image_topic("image") if settings.use_image else "", depth_topic)
    if use_depth and (is_remapped(node, "depth/camera_info") or not is_remapped(node, "depth")):
        first = replace(first, depth_info=node.resolve_topic_name("depth/camera_info"))
    if is_remapped(node, "camera_info"):
        first = replace(first, camera_info=node.resolve_topic_name("camera_info"))
    elif not settings.use_image:
        first = replace(first, camera_info=first.depth_info)

    cameras = [replace(first, rectified=None)]
    depth_names = settings.camera_depths if use_depth and settings.camera_depths else ("",) * len(settings.cameras)
    for image_name, depth_name in zip(settings.cameras, depth_names, strict=True):
        image_topic = image_name and resolve_image_topic(image_name)
        cameras.append(make_camera_topics(image_topic, depth_name and node.resolve_topic_name(depth_name)))
    names = [camera.name for camera in cameras]
    if "" in names or len(set(names)) < len(names):
        raise InputError(
            f"The cameras' topics are {names}. Give each camera its own image topic, "
            "or a depth topic with use_depth set to true."
        )
    return cameras


def get_message_types(camera: CameraTopics) -> dict[str, tuple[str, ...]]:
    """Return the accepted message types of each topic of `camera`."""
    message_types = {
        camera.camera_info: (CAMERA_INFO_TYPE,),
        camera.depth_info if camera.image else "": (CAMERA_INFO_TYPE,),
        camera.image: (COMPRESSED_IMAGE_TYPE if camera.image.endswith("/compressed") else IMAGE_TYPE,),
        camera.depth: (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, POINT_CLOUD_TYPE),
    }
    return {topic: types for topic, types in message_types.items() if topic}
