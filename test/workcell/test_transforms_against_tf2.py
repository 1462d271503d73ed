"""TransformBuffer against tf2's BufferCore, which is built for the system's Python and runs there."""

import json
import subprocess

import numpy as np
import pytest
from workcell_fixtures import SECOND_NS, make_pose, make_transforms

from robust_perception.geometry.pose import Pose
from robust_perception.workcell.transforms import TransformBuffer

START_NS = 1000 * SECOND_NS  # tf2 interpolates in float seconds, which are imprecise at today's Unix time.
SYSTEM_PYTHON = "/usr/bin/python3"
TF2_SCRIPT = """
import json, sys, rospy, tf2_py
from geometry_msgs.msg import Quaternion, TransformStamped, Vector3
samples, queries = json.load(sys.stdin)
buffer = tf2_py.BufferCore()
for stamp_ns, parent, child, static, values in samples:
    message = TransformStamped(child_frame_id=child)
    message.header.frame_id = parent
    message.header.stamp = rospy.Time(*divmod(stamp_ns, 10**9))
    message.transform.translation = Vector3(*values[:3])
    message.transform.rotation = Quaternion(*values[3:])
    (buffer.set_transform_static if static else buffer.set_transform)(message, "test")
answers = []
for target, source, stamp_ns in queries:
    try:
        transform = buffer.lookup_transform_core(target, source, rospy.Time(*divmod(stamp_ns, 10**9))).transform
        answers.append([transform.translation.__getstate__(), transform.rotation.__getstate__()])
    except tf2_py.TransformException:
        answers.append(None)
json.dump(answers, sys.stdout)
"""


def generate_samples(rng):
    """Return (stamp_ns, parent, child, static, pose): 15 s of a tree, with late, invalid and replaced samples."""

    def sample_pose():
        return make_pose(rng.normal(size=3), rng.normal(size=3))

    samples = [(0, "wrist", "camera", True, sample_pose()), (0, "/base", "table", True, sample_pose())]
    arrival_order = np.argsort(np.arange(150) + rng.uniform(0, 8, 150))
    for index in map(int, arrival_order):
        stamp_ns = START_NS + index * SECOND_NS // 10
        samples.append((stamp_ns, "base", "elbow", False, sample_pose()))
        samples.append((stamp_ns + 7_000_000, "elbow", "wrist", False, sample_pose()))
        if not 80 <= index < 100:
            samples.append((stamp_ns, "table" if index < 80 else "wrist", "tool", False, sample_pose()))
    samples += [
        (0, "base", "elbow", False, sample_pose()),
        (START_NS + 14 * SECOND_NS, "wrist", "wrist", False, sample_pose()),
        (0, "camera", "camera", True, sample_pose()),
        (0, "", "camera", True, sample_pose()),
        (0, "wrist", "camera", True, sample_pose()),
    ]
    return samples


def test_lookups_match_tf2():
    if subprocess.run([SYSTEM_PYTHON, "-c", "import tf2_py"], capture_output=True).returncode:
        pytest.skip("Debian's python3-tf2 is not installed")
    rng = np.random.default_rng(0)
    samples = generate_samples(rng)
    frames = ["base", "elbow", "wrist", "camera", "table", "tool"]
    times_s = [time_s for time_s in rng.uniform(3, 16, 400) if not 7.9 < time_s < 10]  # "tool" has no parent then.
    queries = [(*map(str, rng.choice(frames, 2, replace=False)), START_NS + int(time_s * 1e9)) for time_s in times_s]
    # tf2 expires a former parent's samples along with the new parent's; TransformBuffer retains them.
    queries = [query for query in queries if "tool" not in query or query[2] > START_NS + 5 * SECOND_NS]
    rows = [[*sample[:4], [*sample[4].translation, *sample[4].quaternion]] for sample in samples]
    process = subprocess.run(
        [SYSTEM_PYTHON, "-c", TF2_SCRIPT], input=json.dumps([rows, queries]), capture_output=True, text=True, check=True
    )
    answers = json.loads(process.stdout)
    assert 20 < answers.count(None) < len(answers) - 150

    buffer = TransformBuffer()
    for stamp_ns, parent_frame, child_frame, static, pose in samples:
        buffer.add_transforms(make_transforms(stamp_ns, parent_frame, child_frame, pose), static)
    for query, answer in zip(queries, answers, strict=True):
        if answer is None:
            assert not buffer.can_transform(*query), query
        else:
            actual = buffer.lookup_trajectory(*query).target_from_camera
            expected = Pose.from_quaternion(*answer)
            assert np.allclose(actual.rotation, expected.rotation, atol=1e-5), query
            assert np.allclose(actual.translation, expected.translation, atol=1e-5), query
