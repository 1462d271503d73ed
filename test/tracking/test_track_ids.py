"""Ids, symmetric equivalents and velocities, from given detections."""

from functools import cache

import numpy as np
import pytest
import trimesh
from recognition_scenes import CAMERA
from scipy.spatial.transform import Rotation

from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.results import Detection, Result
from robust_perception.sensors.view import View
from robust_perception.settings import Settings
from robust_perception.tracking.motion import Motion
from robust_perception.tracking.tracker import MAX_TRACK_AGE_FRAMES, Tracker, VerifiedFrame

SIGMAS = np.array([1e-4, 1e-4, 1e-3, 5e-3, 5e-3, 1e-3])
COVARIANCE = np.diag(SIGMAS**2)


@cache
def make_box_part():
    mesh = trimesh.creation.box((0.06, 0.04, 0.02))
    return Part.from_mesh("box", mesh.vertices, mesh.faces)


def make_pose(position, rotation_vector=(0, 0, 0)):
    return Pose(Rotation.from_rotvec(rotation_vector).as_matrix(), np.array(position, float))


def add_frame(tracker, *poses, stamp_s=None):
    tracker.start_frame([View(np.zeros((480, 640), np.uint8), CAMERA)], stamp_s, None)
    detections = tuple(Detection("box", "green", 1.0, pose, COVARIANCE, 1.0, 1.0, 1.0) for pose in poses)
    return tracker.update_tracks(VerifiedFrame(Result(detections), {}, [], Settings()), is_full_search=True).detections


def test_stationary_part_keeps_its_track_id_and_rotation_until_the_track_expires():
    part = make_box_part()
    tracker = Tracker([part])
    first_pose = make_pose((0, 0, 0.5), (0.1, 0.2, 0.3))
    second_pose = make_pose((0.1, 0, 0.5))
    first_id, second_id = (detection.track_id for detection in add_frame(tracker, first_pose, second_pose))

    add_frame(tracker)
    equivalent_pose = Pose(first_pose.rotation @ part.symmetry.rotations[1], first_pose.translation + 1e-3)
    detections = add_frame(tracker, second_pose, equivalent_pose)
    assert [detection.track_id for detection in detections] == [second_id, first_id]
    assert np.allclose(detections[1].pose.rotation, first_pose.rotation, atol=1e-3)

    detections = add_frame(tracker, make_pose((0.03, 0, 0.5)), make_pose((0.1, 0, 0.5), (0, 0, 0.8)))
    assert len({first_id, second_id, *(detection.track_id for detection in detections)}) == 4

    for _ in range(MAX_TRACK_AGE_FRAMES):
        add_frame(tracker)
    assert add_frame(tracker, first_pose)[0].track_id != first_id


def test_moving_part_keeps_its_id_across_dropped_frames_and_repeated_searches():
    tracker = Tracker([make_box_part()])
    stamps_s = [0.0, 0.1, 0.1, 0.2, 0.9, 1.0]
    detections = [add_frame(tracker, make_pose((0.1 * stamp, 0, 0.5)), stamp_s=stamp)[0] for stamp in stamps_s]
    assert {detection.track_id for detection in detections} == {0}
    assert tracker.tracks[0].motion.velocity == pytest.approx([0.1, 0, 0, 0, 0, 0], abs=1e-3)


def test_velocity_covariance_holds_the_error_and_noise_is_not_extrapolated():
    rng = np.random.default_rng(0)
    for velocity in (np.zeros(6), np.array([0.3, -0.1, 0, 0, 0, 0.5])):
        motion = Motion(make_pose((0, 0, 0.5)), COVARIANCE, 0.0, np.zeros(6))
        for time in np.arange(1, 30) / 30:
            state = velocity * time + rng.normal(0, SIGMAS)
            motion = motion.add_measurement(make_pose(state[:3] + (0, 0, 0.5), state[3:]), COVARIANCE, time, 0.04)
        error = motion.velocity - velocity
        assert error @ np.linalg.solve(motion.velocity_covariance, error) < 22.5
        displacement = motion.predict_pose(motion.time + 1).translation - motion.pose.translation
        assert displacement[:2] == pytest.approx(velocity[:2], abs=0.02 if velocity.any() else 0)
