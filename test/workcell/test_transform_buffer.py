import threading

import numpy as np
import pytest
from workcell_fixtures import SECOND_NS, START_NS, make_pose, make_transforms

from robust_perception.workcell.transform_history import TransformLookupError
from robust_perception.workcell.transforms import TransformBuffer, TransformConflictError

WRIST_FROM_CAMERA = make_pose((0, 0.1, 0.05), (0.2, 0, 0.4))
BASE_FROM_TABLE = make_pose((1, 2, 0), (0, 0, 1))


def compute_wrist_pose(time_s):
    """Return base_from_wrist, which has constant linear and angular velocity."""
    return make_pose((0.3 * time_s, 0, 1), (0, 0, 2.0 * time_s))


def add_wrist_pose(buffer, stamp_ns, base_from_wrist):
    buffer.add_transforms(make_transforms(stamp_ns, "base", "wrist", base_from_wrist), static=False)


@pytest.fixture
def buffer():
    buffer = TransformBuffer()
    buffer.add_transforms(make_transforms(0, "wrist", "camera", WRIST_FROM_CAMERA), static=True)
    buffer.add_transforms(make_transforms(0, "/base", "table", BASE_FROM_TABLE), static=True)
    for index in range(31):
        add_wrist_pose(buffer, START_NS + index * SECOND_NS // 10, compute_wrist_pose(index / 10))
    return buffer


@pytest.mark.parametrize("time_s", [0, 0.25, 1.57, 3])
def test_lookup_interpolates_along_a_chain_and_across_branches(buffer, time_s):
    actual = buffer.lookup_trajectory("table", "camera", START_NS + round(time_s * SECOND_NS)).target_from_camera
    expected = BASE_FROM_TABLE.inverse() @ compute_wrist_pose(time_s) @ WRIST_FROM_CAMERA
    assert np.allclose(actual.rotation, expected.rotation)
    assert np.allclose(actual.translation, expected.translation)


def test_trajectory_extends_to_the_enclosing_samples(buffer):
    stamp_ns = START_NS + 125 * SECOND_NS // 100
    x = buffer.lookup_trajectory("base", "wrist", stamp_ns, lookback_ns=SECOND_NS // 5).matrices[:, 0, 3]
    assert (x[0], x.min(), x.max()) == pytest.approx((0.3 * 1.25, 0.3 * 1.0, 0.3 * 1.3))


@pytest.mark.parametrize(
    "target_frame, stamp_ns, expected_message",
    [
        ("base", START_NS - 1, "is available from"),
        ("base", START_NS + 3 * SECOND_NS + 1, "was requested"),
        ("unknown", START_NS, "not connected"),
    ],
)
def test_lookup_raises_outside_the_sampled_interval_or_tree(buffer, target_frame, stamp_ns, expected_message):
    with pytest.raises(TransformLookupError, match=expected_message):
        buffer.lookup_trajectory(target_frame, "camera", stamp_ns)


def test_lookup_blocks_until_the_transform_is_added(buffer):
    stamp_ns = START_NS + 4 * SECOND_NS
    threading.Timer(0.05, add_wrist_pose, [buffer, stamp_ns, compute_wrist_pose(4)]).start()
    trajectory = buffer.lookup_trajectory("base", "wrist", stamp_ns, timeout_s=60)
    assert trajectory.target_from_camera.translation[0] == pytest.approx(1.2)


def test_samples_are_discarded_after_a_time_reset_and_on_expiry(buffer):
    add_wrist_pose(buffer, START_NS + 10 * SECOND_NS + SECOND_NS // 2, compute_wrist_pose(0))
    assert buffer.can_transform("base", "camera", START_NS + SECOND_NS)
    assert not buffer.can_transform("base", "camera", START_NS)

    buffer.rewind(START_NS)
    assert buffer.can_transform("wrist", "camera", START_NS)
    assert not buffer.can_transform("base", "camera", START_NS + SECOND_NS)


def test_cycles_and_invalid_transforms_do_not_connect_frames(buffer):
    unnormalized = make_transforms(0, "base", "unnormalized", WRIST_FROM_CAMERA)
    unnormalized[0].transform.rotation.w = 0.0
    non_finite = make_transforms(0, "base", "non_finite", make_pose((np.nan, 0, 0)))
    cycle = make_transforms(0, "a", "b", WRIST_FROM_CAMERA) + make_transforms(0, "b", "a", WRIST_FROM_CAMERA)
    buffer.add_transforms(unnormalized + non_finite + cycle, static=True)
    assert not any(buffer.can_transform("base", frame, START_NS) for frame in ("unnormalized", "non_finite", "a"))


@pytest.mark.parametrize(
    "parent_frame, child_frame, static, expected_message",
    [
        ("base", "wrist", True, "from 'base' on /tf and from 'base' on /tf_static"),
        ("wrist", "camera", False, "from 'wrist' on /tf_static and from 'wrist' on /tf"),
        ("table", "wrist", False, "from 'base' on /tf and from 'table' on /tf"),
        ("base", "camera", True, "from 'wrist' on /tf_static and from 'base' on /tf_static"),
        ("base", "wrist", False, "two different values"),
        ("camera", "base", True, "cycle"),
    ],
)
def test_conflicting_sources_are_named(buffer, parent_frame, child_frame, static, expected_message):
    for stamp_ns in (START_NS, START_NS + SECOND_NS):
        buffer.add_transforms(make_transforms(stamp_ns, parent_frame, child_frame, make_pose((9, 0, 0))), static)
    with pytest.raises(TransformConflictError, match=expected_message):
        buffer.lookup_trajectory("base", "camera", START_NS + SECOND_NS)


def test_equal_sources_and_conflicts_off_the_path_are_accepted(buffer):
    buffer.add_transforms(make_transforms(START_NS, "wrist", "camera", WRIST_FROM_CAMERA), static=False)
    for parent_frame in ("map", "odom"):
        buffer.add_transforms(make_transforms(0, parent_frame, "base", make_pose()), static=True)
    assert buffer.can_transform("table", "camera", START_NS + SECOND_NS // 2)
    assert not buffer.can_transform("map", "camera", START_NS + SECOND_NS // 2)
