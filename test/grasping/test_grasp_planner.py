from dataclasses import replace

import numpy as np
import pytest
import solids
from grasp_judge import judge_grasp, sample_bin
from scipy.spatial.transform import Rotation

from robust_perception.errors import InputError
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.grasping.bin import Bin
from robust_perception.grasping.generation import make_candidates
from robust_perception.grasping.gripper import ParallelGripper, SurfaceGripper, UserGrasp
from robust_perception.grasping.planner import GraspPlanner
from robust_perception.rendering.surface import make_render_mesh, render_inverse_depth
from robust_perception.results import Detection, Result, Rival
from robust_perception.sensors.view import View
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part
from robust_perception.verification.frames import transform_detection

GRIPPER = ParallelGripper(
    max_opening=0.05, finger_length=0.06, finger_width=0.012, finger_thickness=0.005, palm_size=(0.04, 0.07, 0.1)
)
CAMERA = Camera.pinhole(640, 480, 1000)
FLOOR_DEPTH = 0.5
CAMERA_FROM_FLOOR = Pose(np.diag([1.0, -1, -1]), np.array([0, 0, FLOOR_DEPTH]))
NO_POINTS = np.zeros((0, 3))


@pytest.fixture(scope="module")
def block():
    """Lying flat, it fits between the fingers only along y."""
    return solids.make_part(solids.make_box((60, 30, 20)))


@pytest.fixture(scope="module")
def planner(block):
    return GraspPlanner(GRIPPER, [block])


def make_detection(position_mm=(0, 0, 10), light="green", sigma_mm=0.2):
    """`position_mm` is in the floor's frame."""
    pose = CAMERA_FROM_FLOOR @ Pose(np.eye(3), np.array(position_mm) / 1000)
    return Detection("part", light, 0.999, pose, np.diag([(sigma_mm / 1000) ** 2] * 3 + [1e-6] * 3), 1.0, 1.0, 1.0)


def make_floor_depth():
    """Only the floor is measured. The parts at its centre give no depth, as shiny ones may."""
    depth = np.full((480, 640), FLOOR_DEPTH, np.float32)
    depth[208:272, 257:383] = 0
    return depth


def render_depth(part, detections):
    depth = np.full((480, 640), FLOOR_DEPTH, np.float32)
    mesh = make_render_mesh(part.vertices + part.centre, part.faces)
    for detection in detections:
        inverse_depth, _ = render_inverse_depth(mesh, detection.pose, Pinhole(1000.0, 319.5, 239.5, 640, 480))
        depth = 1 / np.maximum(1 / depth, inverse_depth)
    return depth


def plan_grasps(planner, detections, depth, bin=None):
    view = View(None, CAMERA, depth, pose_sigma_mm=0, pose_sigma_deg=0)
    return planner.add_grasps(Result(tuple(detections)), [view], bin).detections


@pytest.mark.parametrize("has_depth", [True, False])
def test_isolated_block_is_gripped_across_its_width(planner, block, has_depth):
    (detection,) = plan_grasps(planner, [make_detection()], make_floor_depth() if has_depth else None)
    assert len(detection.grasps) == 5
    assert detection.grasp_blocker is None
    for grasp in detection.grasps:
        assert grasp.width == pytest.approx(0.03)
        assert 0.03 + 2 * grasp.clearance_mm / 1000 < grasp.opening <= GRIPPER.max_opening + 1e-9
        assert 0.48 < grasp.pose.translation[2] < FLOOR_DEPTH - grasp.clearance_mm / 1000
        assert judge_grasp(grasp, GRIPPER, [(block, detection.pose)], NO_POINTS) == 0
    assert detection.grasps[0].pose.rotation[2, 2] == pytest.approx(1)


def test_json_has_grasps_only_after_planning(planner):
    detection = make_detection()
    assert "grasps" not in detection.to_json()
    grasp_json = plan_grasps(planner, [detection], None)[0].to_json()["grasps"][0]
    assert set(grasp_json) == {"position", "orientation", "opening", "clearance_mm", "width", "grip"}


@pytest.mark.parametrize(
    ("obstacle_depth", "expected_code"), [(0.47, "grasp_obstacle"), (0.0, "grasp_unknown_space")], ids=["wall", "hole"]
)
def test_depth_beside_the_part_blocks_the_fingers(planner, obstacle_depth, expected_code):
    depth = make_floor_depth()
    depth[60:208] = obstacle_depth
    if not obstacle_depth:
        depth[60:420] = 0
    (detection,) = plan_grasps(planner, [make_detection()], depth)
    assert (detection.light, detection.grasps, detection.grasp_blocker.code) == ("green", (), expected_code)
    assert detection.to_json()["grasps"] == []


def test_bin_wall_blocks_the_fingers(planner):
    for width, expected_code in ((0.036, "grasp_bin"), (0.12, None)):
        bin = Bin(CAMERA_FROM_FLOOR, (0.2, width), 0.04)
        (detection,) = plan_grasps(planner, [make_detection()], make_floor_depth(), bin)
        assert (detection.grasp_blocker and detection.grasp_blocker.code) == expected_code


def test_rival_of_a_yellow_is_an_obstacle(planner):
    yellow = make_detection((0, 90, 10), "yellow")
    assert plan_grasps(planner, [make_detection(), yellow], make_floor_depth())[0].grasps
    yellow = replace(yellow, rivals=(Rival("part", make_detection((0, 32, 10)).pose, 0.3),))
    green, yellow = plan_grasps(planner, [make_detection(), yellow], make_floor_depth())
    assert green.grasp_blocker.code == "grasp_other_part"
    assert "grasps" not in yellow.to_json()


def test_error_bound_widens_the_opening_and_then_blocks_the_grasp(planner):
    def plan_with_sigma(sigma_mm):
        return plan_grasps(planner, [make_detection(sigma_mm=sigma_mm)], make_floor_depth())[0]

    assert all(grasp.opening > 0.03 + 2 * 2.5 * 0.002 for grasp in plan_with_sigma(2).grasps)
    assert plan_with_sigma(2).grasps
    assert plan_with_sigma(5).grasp_blocker.code == "grasp_uncertainty"


def test_covered_part_comes_after_the_part_on_top(planner, block):
    lower, upper = make_detection((0, 0, 10)), make_detection((48, 0, 30))
    first, second = plan_grasps(planner, [lower, upper], render_depth(block, [lower, upper]))
    assert (first.pose, second.pose) == (upper.pose, lower.pose)
    assert second.grasps


def test_tilt_limit_is_measured_from_the_bin_vertical(block):
    strict_planner = GraspPlanner(replace(GRIPPER, max_tilt_deg=5), [block])
    rotation = Rotation.from_euler("x", 20, degrees=True).as_matrix()
    tilted_bin = Bin(CAMERA_FROM_FLOOR @ Pose(rotation, np.array([0, 0, -0.1])), (1.0, 1.0), 0.01)
    assert plan_grasps(strict_planner, [make_detection()], None)[0].grasps
    assert plan_grasps(strict_planner, [make_detection()], None, tilted_bin)[0].grasp_blocker.code == "grasp_tilt"


def test_grasps_are_independent_of_the_world_frame(planner, block):
    world_from_camera = Pose(Rotation.from_rotvec([2.0, -0.5, 0.3]).as_matrix(), np.array([1.0, 2.0, 0.5]))
    detection = make_detection((20, -10, 10))
    view = View(None, CAMERA, render_depth(block, [detection]), world_from_camera, 0, 0)
    (actual,) = planner.add_grasps(Result((transform_detection(detection, world_from_camera),)), [view]).detections
    expected = transform_detection(plan_grasps(planner, [detection], view.depth)[0], world_from_camera)
    np.testing.assert_allclose(actual.grasps[0].pose.matrix, expected.grasps[0].pose.matrix, atol=1e-9)


def test_second_view_clears_space_that_the_first_does_not_measure(planner):
    empty_view, floor_view = (View(None, CAMERA, depth) for depth in (0 * make_floor_depth(), make_floor_depth()))
    result = Result((make_detection(),))
    assert not planner.add_grasps(result, [empty_view]).detections[0].grasps
    assert planner.add_grasps(result, [empty_view, floor_view]).detections[0].grasps


def test_generated_grasps_hold_at_their_depth_tolerance():
    stepped = solids.make_part(solids.make_box((40, 20, 20)).union(solids.make_box((40, 28, 8), (0, 0, -6))))
    candidates = make_candidates(stepped, GRIPPER)
    indices = np.flatnonzero((candidates.rotations[:, 2, 2] < -0.99) & (np.abs(candidates.widths - 0.02) < 1e-4))
    assert len(indices) > 10
    tip_heights = candidates.positions[indices, 2] + stepped.centre[2]
    assert np.all(tip_heights + candidates.engagements[indices] < 0.0101)  # The top face.
    assert np.all(tip_heights - candidates.tolerances[indices, 2] > -0.0021)  # The ledge.


@pytest.mark.parametrize(("thickness_mm", "sigma_mm"), [(5, 0.2), (7, 0.7), (9, 0.7), (12, 1.2)])
def test_finger_tips_stay_between_the_top_of_a_thin_plate_and_the_floor(thickness_mm, sigma_mm):
    plate = solids.make_part(solids.make_box((60, 30, thickness_mm)))
    detection = make_detection((0, 0, thickness_mm / 2), sigma_mm=sigma_mm)
    (detection,) = plan_grasps(GraspPlanner(GRIPPER, [plate]), [detection], render_depth(plate, [detection]))
    grasp = detection.grasps[0]
    tip_height_mm = 1000 * (FLOOR_DEPTH - grasp.pose.translation[2])
    assert grasp.clearance_mm < tip_height_mm < thickness_mm - 2.5 * sigma_mm
    assert judge_grasp(grasp, GRIPPER, [(plate, detection.pose)], NO_POINTS) == 0


def test_inside_grip_opens_against_the_bore():
    ring = solids.make_part(solids.subtract_solids(solids.make_cylinder(35, 20), solids.make_cylinder(22, 30)))
    gripper = replace(GRIPPER, grips=("inside",))
    (detection,) = plan_grasps(
        GraspPlanner(gripper, [ring]), [make_detection()], render_depth(ring, [make_detection()])
    )
    grasp = detection.grasps[0]
    assert grasp.grip == "inside"
    assert grasp.width == pytest.approx(2 * np.sqrt(0.022**2 - 0.006**2), abs=0.002)
    assert judge_grasp(grasp, gripper, [(ring, detection.pose)], NO_POINTS) == 0


def test_suction_cup_avoids_holes_and_rims():
    plate = solids.make_part(solids.subtract_solids(solids.make_box((80, 40, 4)), solids.make_cylinder(6, 10)))
    gripper = SurfaceGripper(kind="suction", diameter=0.015, length=0.05, body_size=(0.03, 0.03, 0.1))
    positions = make_candidates(plate, gripper).positions
    assert np.all(np.abs(positions) < [0.0327, 0.0127, 0.0021])
    assert np.all(np.hypot(positions[:, 0], positions[:, 1]) > 0.0133)
    (detection,) = plan_grasps(GraspPlanner(gripper, [plate]), [make_detection((0, 0, 2))], make_floor_depth())
    np.testing.assert_allclose(detection.grasps[0].pose.matrix[2], [0, 0, 1, 0.496], atol=1e-9)


def test_symmetry_multiplies_a_user_grasp():
    part = solids.make_part(solids.make_box((60, 30, 20), (100, 0, 0)))
    from_below = UserGrasp(Pose(np.eye(3), np.array([0.11, 0, -0.002])), 0.03, "outside")
    user_planner = GraspPlanner(replace(GRIPPER, user_grasps={"part": (from_below,)}), [part])
    (detection,) = plan_grasps(user_planner, [make_detection((-100, 0, 10))], make_floor_depth())
    positions = sorted(grasp.pose.translation.tolist() for grasp in detection.grasps)
    np.testing.assert_allclose(positions, [[-0.01, 0, 0.488], [0.01, 0, 0.488]], atol=1e-5)


def test_part_that_is_too_large_has_no_candidates(block):
    (detection,) = plan_grasps(GraspPlanner(replace(GRIPPER, max_opening=0.01), [block]), [make_detection()], None)
    assert detection.grasp_blocker.code == "grasp_no_fit"


def test_invalid_inputs_are_rejected(planner):
    with pytest.raises(InputError, match="'other' is not among"):
        plan_grasps(planner, [replace(make_detection(), part="other")], None)
    with pytest.raises(InputError, match=r"depth has shape \(4, 4\)"):
        plan_grasps(planner, [make_detection()], np.ones((4, 4)))


def test_grasps_in_piles_avoid_undetected_parts():
    part = demo_part()
    gripper = replace(GRIPPER, max_opening=0.07)
    pile_planner = GraspPlanner(gripper, [part])
    scene = SimulatedBin([part], demo_camera(), DEMO_DISTANCE, 10, seed=3)
    bin_points = sample_bin(scene.geometry)
    pick_count = 0
    for _ in range(6):
        indices = [index for index, instance in enumerate(scene.truth) if instance.visible_fraction > 0.9]
        detections = [replace(make_detection(), part=part.name, pose=scene.truth[index].pose) for index in indices]
        view = View(None, demo_camera(), scene.measure_depth())
        best = pile_planner.add_grasps(Result(tuple(detections)), [view], scene.geometry).detections[0]
        if not best.grasps:
            scene.shake()
            continue
        outcome = judge_grasp(best.grasps[0], gripper, [(part, each.pose) for each in scene.truth], bin_points)
        assert scene.truth[outcome].pose is best.pose
        scene.remove(outcome)
        scene.settle()
        pick_count += 1
    assert pick_count >= 5


def test_long_straight_edge_in_the_image_is_a_wall_unless_the_bin_is_given(planner):
    image = np.full((480, 640), 100, np.uint8)
    image[:200] = 130
    view = View(image, CAMERA, pose_sigma_mm=0, pose_sigma_deg=0)
    result = Result((make_detection(),))
    assert planner.add_grasps(result, [view]).detections[0].grasp_blocker.code == "grasp_unknown_space"
    assert planner.add_grasps(result, [view], Bin(CAMERA_FROM_FLOOR, (0.3, 0.3), 0.04)).detections[0].grasps


@pytest.mark.parametrize("cluttered_index", [0, 1])
def test_part_beside_unexplained_edges_comes_later(planner, cluttered_index):
    detections = (make_detection((-60, 0, 10)), make_detection((60, 0, 10)))
    image = np.full((480, 640), 100, np.uint8)
    left = (150, 390)[cluttered_index]
    image[170:195, left : left + 100] = 200
    first, second = planner.add_grasps(Result(detections), [View(image, CAMERA)]).detections
    assert second.pose is detections[cluttered_index].pose
    assert first.grasps
