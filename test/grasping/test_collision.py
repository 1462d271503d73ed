import numpy as np
from scipy.optimize import linprog
from scipy.spatial.transform import Rotation

from robust_perception.geometry.pinhole import Pinhole
from robust_perception.grasping import collision
from robust_perception.grasping.extrapolation import extrapolate_depth


def sample_box(rng, center):
    axes = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return collision.Box(tuple(center), tuple(map(tuple, axes)), tuple(rng.uniform(0.005, 0.05, 3)))


def test_box_intersection_agrees_with_linear_programming():
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(60):
        boxes = [sample_box(rng, rng.normal(0, 0.03, 3)) for _ in range(2)]
        normals = np.vstack([sign * np.array(box.axes) for box in boxes for sign in (1, -1)])
        limits = [box.half_size + sign * np.array(box.axes) @ box.center for box in boxes for sign in (1, -1)]
        outcomes.append(linprog(np.zeros(3), normals, np.concatenate(limits), bounds=(None, None)).success)
        assert collision.intersects_box(*boxes) == outcomes[-1]
    assert 10 < sum(outcomes) < 50


def test_quadtree_traversal_agrees_with_testing_every_ray():
    rng = np.random.default_rng(1)
    pinhole = Pinhole(150.0, 36.0, 25.0, 75, 53)
    depth = np.where(rng.random((53, 75)) < 0.004, 0.4, 0.58).astype(np.float32)
    space = collision.FreeSpace(pinhole, collision.build_min_pyramid(depth), np.zeros(depth.shape, np.int32), 0 * depth)
    rows, columns = np.indices(depth.shape).reshape(2, -1)
    rays = np.column_stack([(columns - 36) / 150, (rows - 25) / 150, np.ones(len(rows))])
    stack = np.empty((collision.STACK_SIZE, 3), np.int64)
    outcomes = []
    for _ in range(300):
        box = sample_box(rng, rng.normal([0, 0, 0.47], [0.07, 0.05, 0.05]))
        offsets = np.array(box.axes) @ box.center + np.outer([-1, 1], box.half_size)
        crossings = offsets[:, None] / (rays @ np.array(box.axes).T)
        entry_depths = np.maximum(crossings.min(axis=0).max(axis=1), depth.ravel())
        outcomes.append(np.any(entry_depths < crossings.max(axis=0).min(axis=1)))
        assert (collision.find_obstacle(space, box, collision.FREE, stack) == 0) == outcomes[-1]
        assert collision.find_obstacle(space, box, 0, stack) == collision.FREE
    assert 50 < sum(outcomes) < 250


def test_extrapolated_depth_rises_with_the_distance_from_the_nearest_valid_pixel():
    depth = np.full((30, 50), np.inf, np.float32)
    depth[10, 5] = 1.0
    depth[20, 45] = 2.0
    rows, columns = np.indices(depth.shape)
    result = extrapolate_depth(depth, np.array([0.0, 100.0]), np.array([0.0, 0.1]))
    np.testing.assert_allclose(result[:, :15], 1 - 0.001 * np.hypot(rows - 10, columns - 5)[:, :15], atol=0.0015)
    np.testing.assert_allclose(result[:, 35:], 2 - 0.001 * np.hypot(rows - 20, columns - 45)[:, 35:], atol=0.0015)
