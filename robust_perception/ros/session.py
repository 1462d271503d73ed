"""The active node's pipeline: from a received image to published results."""

import traceback
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from robust_perception.ros.camera_trigger import CameraTrigger
from robust_perception.ros.diagnostics import DiagnosticsMonitor
from robust_perception.ros.frame_recorder import FrameRecorder
from robust_perception.ros.model_loader import ModelLoader
from robust_perception.ros.publishers import ResultPublisher
from robust_perception.ros.subscribers import CameraSubscriber, ReceivedFrame
from robust_perception.ros.trigger import RecognizeService
from robust_perception.ros.worker import LatestItemWorker
from robust_perception.workcell.configuration import MAX_STAMP_DELAY_S, Configuration
from robust_perception.workcell.frame_processor import FrameProcessor, make_rejected_result
from robust_perception.workcell.grasp_stage import GraspStage
from robust_perception.workcell.messages import MessageFields
from robust_perception.workcell.reference_frames import make_reference_frames
from robust_perception.workcell.report import FrameRejectedError, FrameResult, FrameSet
from robust_perception.workcell.stamps import SECOND_NS, to_nanoseconds
from robust_perception.workcell.transforms import TransformBuffer

ERROR_LOG_PERIOD_S = 10.0  # Minimum interval between two logged tracebacks.


@dataclass(frozen=True, eq=False)
class Job:
    """What the node has loaded. It is replaced as a whole, so that the worker reads matching values."""

    configuration: Configuration
    model_loader: ModelLoader
    grasp_stage: GraspStage  # With the gripper and bin files of `configuration` loaded.

    def has_same_parts(self, other: "Job") -> bool:
        has_same_frames = self.configuration.cell.reference_frames == other.configuration.cell.reference_frames
        return self.model_loader is other.model_loader and has_same_frames


@dataclass(frozen=True, eq=False)
class _SearchTask:
    received: ReceivedFrame
    max_request_time_ns: int  # The frame answers the requests that were received by this time.
    stamp_delay: float
    is_repeated: bool = False  # The frame's result has been published already.


class ActivePipeline:
    """The executor's thread receives the frames and the requests, and a worker thread searches."""

    def __init__(self, node: Any, job: Job, recognize_service: RecognizeService) -> None:
        configuration = job.configuration
        self._job = job
        self._node = node
        self._recognize_service = recognize_service
        self._transforms = TransformBuffer()
        self._monitor = DiagnosticsMonitor()
        self._processor: FrameProcessor | None = None
        self._processor_job = self._job
        self._last_status: tuple[str, ...] = ()  # The light and, if it is red, the reason codes.
        self._last_frame: ReceivedFrame | None = None  # Unless it answers a request or is known to be triggered.
        self._are_views_cleared = False
        self._recorder = FrameRecorder(configuration.node) if configuration.node.keep_frames else None
        self._subscriber = CameraSubscriber(
            node,
            configuration,
            self._transforms,
            self._on_frame,
            lambda stamp_ns: bool(recognize_service.find_requests(stamp_ns)),
        )
        self._trigger = CameraTrigger(node, configuration.node.capture_service, recognize_service.reject_requests)
        self._publisher = ResultPublisher(node, configuration.node.publish_tf)
        self._publish_parts(job)
        self._worker = LatestItemWorker(self._run_task)

    def reconfigure(self, job: Job) -> None:
        """Apply new parameters, and possibly other parts, from the next frame."""
        if not job.has_same_parts(self._job):
            self._publish_parts(job)
        self._job = job

    def poll_inputs(self) -> None:
        """Adapt to the camera's QoS, calibration and triggering, and reject the requests that have timed out."""
        self._subscriber.poll_inputs()
        self._job.model_loader.start_training_if_needed(self._subscriber.camera_info)
        self._detect_triggered_camera()
        if self._recognize_service.has_expired_request():
            self._trigger.has_timed_out = True
            message = (
                f"No new image on {self._subscriber.cameras[0].name} was searched within trigger_timeout. "
                "For a software-triggered camera, set capture_service, or trigger it after the request."
            )
            error = FrameRejectedError("fault" if self._monitor.received_count else "not_ready", "timeout", message)
            self._recognize_service.reject_requests(error, only_expired=True)

    def request_frame(self) -> None:
        self._trigger.request_frame(self._job.configuration.node.settle_time)

    def clear_views(self) -> None:
        self._are_views_cleared = True

    def rewind_transforms(self) -> None:
        self._transforms.rewind(self._node.get_clock().now().nanoseconds)

    def build_statuses(self, node_name: str) -> list[MessageFields]:
        not_ready_reason = self._job.model_loader.get_not_ready_reason(self._subscriber.camera_info)
        stale_after_s = self._job.configuration.node.stale_after
        return self._monitor.build_statuses(node_name, self._subscriber, self._trigger, not_ready_reason, stale_after_s)

    def close(self) -> None:
        self._subscriber.close()
        self._trigger.close()
        self._worker.stop()
        self._publisher.close()

    def _publish_parts(self, job: Job) -> None:
        pose_values = job.configuration.cell.reference_frames
        self._publisher.set_parts(make_reference_frames(job.model_loader.parts, pose_values))

    def _on_frame(self, received: ReceivedFrame) -> None:
        trigger_only = self._job.configuration.node.trigger_only
        if received.frame_set.is_transient:
            self._monitor.record_image(is_dropped=not trigger_only)
            return
        self._trigger.record_frame()
        task = self._make_task(received)
        is_requested = bool(self._recognize_service.find_requests(task.max_request_time_ns))
        self._last_frame = None if is_requested else received
        replaced_pending_task = (is_requested or not trigger_only) and self._worker.submit(task)
        self._monitor.record_image(is_dropped=replaced_pending_task and not trigger_only)

    def _make_task(self, received: ReceivedFrame) -> _SearchTask:
        """A streamed frame must be exposed settle_time after a request. A triggered one follows its trigger."""
        stamp_delay = self._job.configuration.cell.stamp_delay
        if not self._trigger.is_triggered:
            min_delay_ns = to_nanoseconds(stamp_delay + self._job.configuration.node.settle_time)
            return _SearchTask(received, received.stamp_time_ns - min_delay_ns, stamp_delay)
        if stamp_delay:  # Some drivers stamp a capture after its processing, which can take seconds.
            capture_duration_s = (received.stamp_time_ns - self._trigger.trigger_time_ns) / SECOND_NS
            stamp_delay = max(stamp_delay, min(capture_duration_s, MAX_STAMP_DELAY_S))
        return _SearchTask(received, received.stamp_time_ns, stamp_delay)

    def _detect_triggered_camera(self) -> None:
        """Answer a request from a frame that followed it too closely, if no further frame comes within stale_after."""
        received = self._last_frame
        if received is None or monotonic() - received.receive_time < self._job.configuration.node.stale_after:
            return
        self._last_frame = None
        if self._recognize_service.find_requests(received.stamp_time_ns):
            self._trigger.is_triggered = True
            is_repeated = not self._job.configuration.node.trigger_only
            self._worker.submit(replace(self._make_task(received), is_repeated=is_repeated))

    def _run_task(self, task: _SearchTask) -> None:
        """Runs on the worker thread."""
        job = self._job
        configuration = job.configuration
        requests = self._recognize_service.find_requests(task.max_request_time_ns)
        if configuration.node.trigger_only and not requests:
            return
        gather_views = False
        if requests:
            adds_view = configuration.cell.gather_views or any(request.adds_view for request in requests)
            gather_views = adds_view and not self._are_views_cleared
            self._are_views_cleared = False
        cell = replace(configuration.cell, stamp_delay=task.stamp_delay, gather_views=gather_views)
        configuration = replace(configuration, cell=cell)
        frame_set = task.received.frame_set
        try:
            self._switch_job(job)
            frame_result = self._compute_result(frame_set, configuration, keep_views=bool(requests))
            if not task.is_repeated:
                self._publisher.publish_result(frame_result)
                self._monitor.record_result(frame_result, task.received.receive_time)
            self._recognize_service.answer_requests(requests, frame_result)
            self._log_status_change(frame_result)
            if requests and self._recorder:
                self._recorder.record_frame_set(frame_set, self._subscriber.cameras, frame_result, configuration)
        except Exception:  # For example a full disk. The next frame must still be searched.
            self._log_traceback()

    def _switch_job(self, job: Job) -> None:
        """Other parts need a new processor, and a new bag, because `replay` uses the same models for all frames."""
        if not job.has_same_parts(self._processor_job):
            self._processor = None
            if self._recorder:
                self._recorder.start_bag()
        self._processor_job = job

    def _compute_result(self, frame_set: FrameSet, configuration: Configuration, keep_views: bool) -> FrameResult:
        frame = frame_set.frames[0]
        if self._processor is None:
            loader = self._processor_job.model_loader
            if not_ready_reason := loader.get_not_ready_reason(self._subscriber.camera_info):
                return make_rejected_result(frame, configuration.cell, not_ready_reason)
            assert loader.recognizer
            self._processor = FrameProcessor(loader.recognizer, loader.parts, self._transforms, configuration)
        self._processor.configuration = configuration
        self._processor.grasp_stage = self._processor_job.grasp_stage
        try:
            return self._processor.process_frame_set(frame_set, configuration.cell.transform_timeout, keep_views)
        except Exception as error:  # A planner must receive a result for this frame too.
            self._log_traceback()
            message = f"The search failed with {error!r:.200}. Please report it, with the node's log."
            internal_error = FrameRejectedError("fault", "internal_error", message)
            return make_rejected_result(frame, configuration.cell, internal_error)

    def _log_traceback(self) -> None:
        self._node.get_logger().error(traceback.format_exc(), throttle_duration_sec=ERROR_LOG_PERIOD_S)

    def _log_status_change(self, frame_result: FrameResult) -> None:
        result = frame_result.result
        status = (result.light, *(reason.code for reason in result.reasons if result.light == "red"))
        if status != self._last_status:
            reasons = " ".join(reason.message for reason in result.reasons)
            counts = f"{len(result.greens)} green, {len(frame_result.filter_by_status('yellow'))} yellow."
            self._node.get_logger().info(f"{result.light}: {counts if result.detections else reasons}")
        self._last_status = status
