from workcell_fixtures import START_NS, build_camera_info_fields, build_image_fields, render_image

from robust_perception.recognizer import Recognizer
from robust_perception.replay.types import make_message
from robust_perception.workcell.configuration import Configuration
from robust_perception.workcell.frame_processor import FrameProcessor
from robust_perception.workcell.report import Frame
from robust_perception.workcell.topics import CAMERA_INFO_TYPE, IMAGE_TYPE
from robust_perception.workcell.transforms import TransformBuffer


def test_views_are_not_gathered_without_a_fixed_frame(demo_model):
    configuration = Configuration().with_values({"gather_views": True})
    processor = FrameProcessor(Recognizer([demo_model]), [demo_model.part], TransformBuffer(), configuration)
    camera_info = make_message(CAMERA_INFO_TYPE, build_camera_info_fields())
    for stamp_ns in (START_NS, START_NS + 1):
        image = make_message(IMAGE_TYPE, build_image_fields(stamp_ns, render_image()))
        frame_result = processor.process_frame(Frame(image, camera_info))
        assert frame_result.view_count == 1
        assert frame_result.result.detections
        assert "no_fixed_frame" in [reason.code for reason in frame_result.result.reasons]
