import cv2
import numpy as np
import pytest
import solids
from scipy.spatial import cKDTree

from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pose import Pose
from robust_perception.results import Detection, Grasp, Result
from robust_perception.visualization.overlay import draw_overlay


@pytest.mark.parametrize(("light", "has_red_component"), [("green", False), ("yellow", True)])
def test_edges_are_drawn_with_lens_distortion_in_the_light_color(light, has_red_component):
    matrix = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
    distortion = np.array([-0.3, 0.1, 0, 0])
    part = solids.make_part(solids.make_box((100, 60, 0.5), (100, 0, 0)))
    pose = Pose(np.eye(3), np.array([0.08, 0.13, 0.4]))
    result = Result((Detection("part", light, 1.0, pose, np.eye(6), 1.0, 1.0, 1.0),))
    camera = Camera.from_matrix(640, 480, matrix, distortion)
    overlay = draw_overlay(np.zeros((480, 640), np.uint16), camera, result, {"part": part})
    overlay[:40] = 0  # Masks the caption.

    corners = np.array([[0.05, -0.03, 0], [0.15, -0.03, 0], [0.15, 0.03, 0], [0.05, 0.03, 0]])
    outline = np.linspace(corners, np.roll(corners, 1, axis=0), 300).reshape(-1, 3)
    expected = cv2.projectPoints(outline, np.zeros(3), pose.translation, matrix, distortion)[0][:, 0]
    label_column, label_row = np.rint(expected.mean(axis=0)).astype(int)
    label_roi = np.s_[label_row - 8 : label_row + 10, label_column - 34 : label_column + 36]
    assert overlay[label_roi].any()
    overlay[label_roi] = 0
    drawn_pixels = np.argwhere(overlay[:, :, 1] > 100)[:, ::-1]
    assert cKDTree(expected).query(drawn_pixels)[0].max() < 2
    assert cKDTree(drawn_pixels).query(expected)[0].max() < 2
    assert (overlay[:, :, 2].max() > 200) == has_red_component


def test_depth_residuals_and_the_best_grasp_are_drawn():
    part = solids.make_part(solids.make_box((100, 100, 10)))
    pose = Pose(np.eye(3), np.array([0, 0, 0.505]))
    grasp = Grasp(Pose(np.eye(3), np.array([0, 0, 0.5])), 0.12, 1.0, 0.1)
    result = Result((Detection("part", "green", 1.0, pose, np.eye(6), 1.0, 1.0, 1.0, grasps=(grasp,)),))
    depth = np.full((480, 640), 0.5, np.float32)
    depth[:, :300] = 0.45
    depth[:, 340:] = 0.55
    image = np.full((480, 640), 100, np.uint8)
    overlay = draw_overlay(image, Camera.pinhole(640, 480, 500), result, {"part": part}, depth)
    assert overlay[270, [200, 285, 310, 355]].tolist() == [[100] * 3, [255, 80, 0], [100] * 3, [0, 0, 255]]
    assert overlay[[180, 299], 310].tolist() == [[255, 0, 255]] * 2
