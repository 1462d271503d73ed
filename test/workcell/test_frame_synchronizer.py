import math
import weakref
from types import SimpleNamespace

import pytest

from robust_perception.workcell.configuration import CellSettings
from robust_perception.workcell.synchronizer import (
    FrameSynchronizer,
    format_cameras,
    make_camera_topics,
    parse_cameras,
)

MILLISECOND_NS = 10**6
DEPTH_CAMERA = [make_camera_topics("/a/image", "/a/depth/image_rect")]
TWO_CAMERAS = [make_camera_topics("/a/image"), make_camera_topics("/b/image")]


def make_stream(topic, stamps_ms, latency_ms=0):
    return [(stamp_ms + latency_ms, topic, stamp_ms) for stamp_ms in stamps_ms]


def synchronize(cameras, events, is_live=False):
    """Return (release time in ms, frame set) for `events`, which are (arrival in ms, topic, stamp in ms)."""
    synchronizer = FrameSynchronizer(cameras, CellSettings(), is_live)
    for topic in synchronizer.topics:
        if topic.endswith("camera_info"):
            synchronizer.add_message(topic, topic, 0)
    released = []
    for arrival_ms, topic, stamp_ms in sorted(events):
        stamp = SimpleNamespace(sec=0, nanosec=stamp_ms * MILLISECOND_NS)
        message = SimpleNamespace(header=SimpleNamespace(stamp=stamp), stamp_ms=stamp_ms)
        synchronizer.add_message(topic, message, arrival_ms * MILLISECOND_NS)
        released += [(arrival_ms, item) for item in synchronizer.pop_frame_sets(arrival_ms * MILLISECOND_NS)]
    return released + [(math.inf, item) for item in synchronizer.pop_frame_sets(math.inf)]


@pytest.mark.parametrize("image_latency_ms, depth_latency_ms", [(0, 5), (5, 0), (0, 400), (400, 0)])
def test_image_is_paired_with_the_depth_of_its_stamp(image_latency_ms, depth_latency_ms):
    stamps_ms = list(range(0, 1000, 33))
    events = make_stream("/a/image", stamps_ms, image_latency_ms)
    events += make_stream("/a/depth/image_rect", [-66, -33, *stamps_ms], depth_latency_ms)
    released = synchronize(DEPTH_CAMERA, events)
    frames = [frame_set.frames[0] for _, frame_set in released]
    assert [frame.image.stamp_ms for frame in frames] == [frame.depth.message.stamp_ms for frame in frames] == stamps_ms
    assert [time_ms for time_ms, _ in released] == [
        stamp_ms + max(image_latency_ms, depth_latency_ms) for stamp_ms in stamps_ms
    ]
    assert frames[0].depth.camera_info == "/a/depth/camera_info" and frames[0].depth.rectified


def test_depth_is_released_once_a_later_one_is_paired():
    class Message(SimpleNamespace):
        """Unlike its base class, it supports weak references."""

    synchronizer = FrameSynchronizer(DEPTH_CAMERA, CellSettings())
    for topic in ("/a/camera_info", "/a/depth/camera_info"):
        synchronizer.add_message(topic, topic, 0)
    depth_references = []
    for stamp_ns in range(0, 500 * MILLISECOND_NS, 100 * MILLISECOND_NS):
        header = SimpleNamespace(stamp=SimpleNamespace(sec=0, nanosec=stamp_ns))
        depth = Message(header=header)
        depth_references.append(weakref.ref(depth))
        synchronizer.add_message("/a/depth/image_rect", depth, stamp_ns)
        synchronizer.add_message("/a/image", Message(header=header), stamp_ns)
        assert len(synchronizer.pop_frame_sets(stamp_ns)) == 1
    assert [reference() is not None for reference in depth_references] == [False] * 4 + [True]


def test_delayed_image_is_paired_with_the_newest_depth():
    events = make_stream("/a/depth/image_rect", [0]) + make_stream("/a/image", [0], latency_ms=3000)
    events += make_stream("/a/depth/camera_info", [2500])  # The synchroniser is polled meanwhile.
    events += make_stream("/a/image", [0], latency_ms=6000)  # Constant stamps must not reuse an expired depth.
    first, second = (frame_set.frames[0] for _, frame_set in synchronize(DEPTH_CAMERA, events))
    assert first.depth.message.stamp_ms == 0 and first.error is None
    assert second.error.code == "no_depth"


def test_missing_and_stale_depth_are_named():
    events = make_stream("/a/image", range(0, 4000, 100)) + make_stream("/a/depth/image_rect", [2000])
    frame_sets = {item.frames[0].image.stamp_ms: item for _, item in synchronize(DEPTH_CAMERA, events)}
    assert len(frame_sets) == 40
    assert [stamp_ms for stamp_ms, item in frame_sets.items() if item.frames[0].depth] == [2000]
    first_error, last_error = (frame_sets[stamp_ms].frames[0].error for stamp_ms in (0, 2500))
    assert (first_error.kind, first_error.code) == ("not_ready", "no_depth")
    assert last_error.kind == "fault" and "0.500 s older" in str(last_error)
    assert not any(item.is_transient for item in frame_sets.values())


def test_images_between_slower_depth_frames_are_transient():
    events = make_stream("/a/image", range(0, 901, 100)) + make_stream("/a/depth/image_rect", range(0, 901, 300))
    is_transient = [item.is_transient for _, item in synchronize(DEPTH_CAMERA, events)]
    assert is_transient == [False, True, True] * 3 + [False]


def test_stopped_camera_is_named_and_delays_the_others_only_once():
    events = make_stream("/a/image", range(0, 5000, 100))
    events += make_stream("/b/image", [*range(20, 1000, 100), *range(4020, 5000, 100)])
    released = synchronize(TWO_CAMERAS, events, is_live=True)
    by_stamp = {item.frames[0].image.stamp_ms: (time_ms, item) for time_ms, item in released}
    for stamp_ms in (500, 4500):
        assert [frame.image.stamp_ms for frame in by_stamp[stamp_ms][1].frames] == [stamp_ms, stamp_ms + 20]
    time_ms, frame_set = by_stamp[3000]
    assert (time_ms, frame_set.missing_cameras, frame_set.is_transient) == (3000, ("/b/image",), False)
    assert sum(len(item.frames) for _, item in released) == len(events)


def test_depth_only_camera_starts_frames_with_depth():
    cameras = [make_camera_topics("", "/a/depth/image_raw/compressedDepth")]
    ((_, frame_set),) = synchronize(cameras, make_stream(cameras[0].depth, [7]))
    (frame,) = frame_set.frames
    assert (frame.image, frame.stamp_ns, frame.camera_info) == (None, 7 * MILLISECOND_NS, "/a/depth/camera_info")
    assert parse_cameras(format_cameras(cameras)) == cameras
