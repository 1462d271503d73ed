import numpy as np
from rclpy import serialization
from workcell_fixtures import CAMERA_FRAME_ID, START_NS, build_camera_info_fields, build_image_fields, render_image

from robust_perception.recognizer import Recognizer
from robust_perception.replay.types import serialize_message
from robust_perception.ros.conversion import get_message_class, to_ros_message
from robust_perception.workcell import messages
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.frame_processor import FrameProcessor
from robust_perception.workcell.report import Frame
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, make_result_topics
from robust_perception.workcell.transforms import TransformBuffer

YELLOW_TOPICS = ("~/candidates", "~/next_view")


def serialize_round_trip(message_type, fields):
    data = serialization.serialize_message(to_ros_message(message_type, fields))
    return serialization.deserialize_message(data, get_message_class(message_type))


def process_test_frame(model, **parameters):
    configuration = Configuration().with_values(parameters)
    processor = FrameProcessor(Recognizer([model]), [model.part], TransformBuffer(), configuration)
    image = to_ros_message(IMAGE_TYPE, build_image_fields(START_NS, render_image()))
    return processor.process_frame(Frame(image, to_ros_message(CAMERA_INFO_TYPE, build_camera_info_fields())))


def test_replay_serialization_matches_published_messages(demo_model, message_environment):
    green_result = process_test_frame(demo_model)
    yellow_result = process_test_frame(demo_model, tolerance_mm=0.01)
    for topic in make_result_topics({demo_model.part.name: demo_model.part}):
        fields = topic.build_message(yellow_result if topic.name in YELLOW_TOPICS else green_result)
        recorded = serialization.deserialize_message(
            serialize_message(topic.message_type, fields), get_message_class(topic.message_type)
        )
        assert recorded == serialize_round_trip(topic.message_type, fields), topic.name


def test_field_values_are_cast_before_serialization():
    covariance = np.arange(36).reshape(6, 6)
    fields = {"pose": {"position": {"x": 2, "y": np.float32(0.5)}}, "covariance": covariance}
    message = serialize_round_trip("geometry_msgs/msg/PoseWithCovariance", fields)
    assert (message.pose.position.x, message.pose.position.y, message.covariance.tolist()) == (2, 0.5, list(range(36)))
    status = serialize_round_trip(
        "diagnostic_msgs/msg/DiagnosticStatus",
        messages.build_diagnostic_status(CAMERA_FRAME_ID, "yellow", (), {"n": 1}),
    )
    assert status.level == status.WARN and status.values[0].value == "1"
