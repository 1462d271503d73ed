"""The node's statuses on /diagnostics."""

import threading
from collections import deque
from statistics import median
from time import monotonic
from typing import NamedTuple

from robust_perception.ros.camera_trigger import CameraTrigger
from robust_perception.ros.subscribers import CameraSubscriber
from robust_perception.workcell import messages
from robust_perception.workcell.messages import ERROR, OK, STALE, WARN, MessageFields
from robust_perception.workcell.report import FrameRejectedError, FrameResult

STATISTICS_WINDOW_S = 5.0  # Rates and latencies are computed over this interval.


class _FrameEvent(NamedTuple):
    time: float  # Monotonic seconds.
    latency_s: float = 0.0  # Since the image was received.


class DiagnosticsMonitor:
    """Frame statistics. The executor calls `record_image`, and the worker thread `record_result`."""

    def __init__(self) -> None:
        self.received_count = 0
        self._searched_count = 0
        self._dropped_count = 0
        self._image_events = deque[_FrameEvent]()
        self._result_events = deque[_FrameEvent]()
        self._last_image_time = -float("inf")
        self._frame_status: MessageFields | None = None
        self._has_fault = False
        self._camera_warning = ""  # Names the cameras that the last result lacks.
        self._lock = threading.Lock()

    def record_image(self, is_dropped: bool) -> None:
        with self._lock:
            self._last_image_time = monotonic()
            self._image_events.append(_FrameEvent(self._last_image_time))
            self.received_count += 1
            self._dropped_count += is_dropped

    def record_result(self, frame_result: FrameResult, receive_time: float) -> None:
        frame_status = messages.build_frame_status("", frame_result)
        self._has_fault = frame_result.is_fault
        self._camera_warning = " ".join(
            reason.message for reason in frame_result.result.reasons if reason.code == "camera_unavailable"
        )
        if frame_result.result.light == "red" and not self._has_fault:
            frame_status["level"] = WARN  # An empty bin is not an equipment failure.
        with self._lock:
            now = monotonic()
            self._frame_status = frame_status
            self._result_events.append(_FrameEvent(now, now - receive_time))
            self._searched_count += 1

    def build_statuses(
        self,
        node_name: str,
        subscriber: CameraSubscriber,
        trigger: CameraTrigger,
        not_ready_reason: FrameRejectedError | None,
        stale_after_s: float,
    ) -> list[MessageFields]:
        """Return the health status and the status of the latest light."""
        with self._lock:
            statistics = self._compute_statistics()
            light_status = self._frame_status
            is_stale = monotonic() - self._last_image_time > stale_after_s
        if trigger.is_triggered:  # The camera is silent between requests.
            is_stale = trigger.has_timed_out
        image_topic = subscriber.cameras[0].name
        level, message = self._assess_health(subscriber, trigger, not_ready_reason, is_stale)
        health_status = messages.build_diagnostic(f"{node_name}: health", level, message, statistics, image_topic)
        if light_status is None or is_stale:
            light_status = messages.build_diagnostic("", STALE if is_stale else OK, "No recent result.", {})
        return [health_status, {**light_status, "name": f"{node_name}: light", "hardware_id": image_topic}]

    def _assess_health(
        self,
        subscriber: CameraSubscriber,
        trigger: CameraTrigger,
        not_ready_reason: FrameRejectedError | None,
        is_stale: bool,
    ) -> tuple[int, str]:
        """Return the diagnostic level and its message."""
        for subscription in subscriber.subscriptions:
            if subscription.qos_incompatible:
                cause = f"{subscription.topic} is best-effort, and the node requests reliable."
                return ERROR, f"Incompatible QoS: {cause} Remove the reliability from qos_overrides."
        if service_error := trigger.get_service_error():
            return STALE, str(service_error)
        if trigger.capture_error:
            return ERROR, str(trigger.capture_error)
        if is_stale:
            return STALE, f"No images on {subscriber.cameras[0].name}. Check the camera and the topic name."
        if not_ready_reason:
            return ERROR if not_ready_reason.kind == "fault" else WARN, str(not_ready_reason)
        if self._has_fault and self._frame_status:
            return ERROR, self._frame_status["message"]
        if self._camera_warning:
            return WARN, self._camera_warning
        return OK, "Running."

    def _compute_statistics(self) -> dict[str, object]:
        for events in (self._image_events, self._result_events):
            while events and events[0].time < monotonic() - STATISTICS_WINDOW_S:
                events.popleft()
        latencies_ms = [1000 * event.latency_s for event in self._result_events] or [0.0]
        return {
            "image_rate_hz": _compute_rate_hz(self._image_events),
            "result_rate_hz": _compute_rate_hz(self._result_events),
            "latency_median_ms": median(latencies_ms),
            "latency_max_ms": max(latencies_ms),
            "frames_received": self.received_count,
            "frames_searched": self._searched_count,
            "frames_dropped": self._dropped_count,
        }


def _compute_rate_hz(events: deque[_FrameEvent]) -> float:
    return (len(events) - 1) / (events[-1].time - events[0].time) if len(events) > 1 else 0.0
