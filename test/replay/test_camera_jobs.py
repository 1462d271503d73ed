import numpy as np
from workcell_fixtures import make_camera_entries, write_bag

from robust_perception.replay.calibration_check import split_job_by_camera
from robust_perception.replay.camera_selection import TopicSelection
from robust_perception.replay.run import ReplayJob

IMAGE = np.zeros((8, 8), np.uint8)


def test_each_camera_is_checked_with_its_own_factors(tmp_path):
    entries = [*make_camera_entries([IMAGE], "/left"), *make_camera_entries([IMAGE], "/right")]
    parameters = {"depth_factors": [1.01, 1.02], "focal_factors": [0.99, 0.98]}
    topics = TopicSelection(("/left/image_raw", "/right/image_raw"))
    jobs = split_job_by_camera(ReplayJob("bag", write_bag(tmp_path / "bag", entries), (), parameters, topics))
    factors = [(job.parameters["depth_factors"], job.parameters["focal_factors"]) for job in jobs.values()]
    assert factors == [((1.01,), (0.99,)), ((1.02,), (0.98,))]
