"""Fixtures that run real nodes as subprocesses, over DDS on localhost."""

import os
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from itertools import count

import pytest

collect_ignore_glob = [] if find_spec("rclpy") else ["test_dds_*.py"]
NAMESPACES = (f"/test_{os.getpid()}_{number}" for number in count())


@pytest.fixture(scope="session")
def ros_context(tmp_path_factory):
    import rclpy
    from rclpy.signals import SignalHandlerOptions

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ROS_DOMAIN_ID", str(1 + os.getpid() % 100))
        patch.setenv("ROS_LOG_DIR", str(tmp_path_factory.mktemp("ros_log")))
        patch.setenv("AMENT_PREFIX_PATH", os.environ.get("AMENT_PREFIX_PATH", sys.prefix))
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        yield
        rclpy.shutdown()


@pytest.fixture(scope="session")
def message_environment(pytestconfig):
    """The environment variables that make vision_msgs and tf2_msgs importable in a node."""
    from message_packages import generate_message_packages

    if find_spec("vision_msgs") and find_spec("tf2_msgs"):
        return {}
    return generate_message_packages(pytestconfig.cache.mkdir("messages"))


@pytest.fixture(scope="session")
def make_harness(ros_context, demo_model, demo_model_path, tmp_path_factory):
    """A factory of harnesses in unique namespaces. It fills the kernel cache first, so that no node compiles."""
    from node_harness import NodeTestHarness
    from workcell_fixtures import render_image

    from robust_perception.recognizer import Recognizer
    from robust_perception.simulation.parts import demo_camera

    recognizer = Recognizer([demo_model])
    recognizer.warm_up()
    assert recognizer.recognize(render_image(), demo_camera()).greens, (
        "No green pose in the test image: the tests would time out."
    )
    return lambda stack: NodeTestHarness(next(NAMESPACES), demo_model_path, tmp_path_factory.mktemp("harness"), stack)


@pytest.fixture
def harness(make_harness):
    with ExitStack() as stack:
        yield make_harness(stack)
