"""Support for cameras that deliver one frame for each trigger."""

import threading
from collections.abc import Callable
from typing import Any

from std_srvs.srv import Trigger

from robust_perception.workcell.report import FrameRejectedError


class CameraTrigger:
    """Calls the camera's capture service, if there is one, and tracks whether the camera is triggered or streaming."""

    def __init__(self, node: Any, service_name: str, on_failure: Callable[[FrameRejectedError], None]) -> None:
        self.is_triggered = bool(service_name)
        self.has_timed_out = False  # The last request received no frame.
        self.capture_error: FrameRejectedError | None = None  # Of the last capture.
        self.trigger_time_ns = 0  # The last request or capture, on the node's clock. The exposure is later.
        self._node = node
        self._on_failure = on_failure
        self._client = node.create_client(Trigger, service_name) if service_name else None
        self._timer: threading.Timer | None = None
        self._is_frame_expected = False
        self._has_responded = False

    def request_frame(self, delay_s: float) -> None:
        """Note a request. Calls the capture service after `delay_s`, which a further request restarts."""
        self._is_frame_expected = True
        self.trigger_time_ns = self._node.get_clock().now().nanoseconds
        if self._client:
            self._cancel_timer()
            self._timer = threading.Timer(delay_s, self._call_capture_service)
            self._timer.daemon = True
            self._timer.start()

    def record_frame(self) -> None:
        """A frame without a request shows that a camera without a capture service is streaming."""
        self.is_triggered &= self._is_frame_expected or self._client is not None
        self._is_frame_expected = False
        self.has_timed_out = False

    def get_service_error(self) -> FrameRejectedError | None:
        """Return the reason why the capture service cannot be called, if any."""
        if self._client is None or self._client.service_is_ready():
            return None
        message = f"The service {self._client.srv_name} is not available. Check the camera and capture_service."
        return FrameRejectedError("fault" if self._has_responded else "not_ready", "no_capture", message)

    def close(self) -> None:
        self._cancel_timer()
        if self._client:
            self._node.destroy_client(self._client)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()

    def _call_capture_service(self) -> None:
        assert self._client
        if error := self.get_service_error():
            self._on_failure(error)
            return
        self.trigger_time_ns = self._node.get_clock().now().nanoseconds
        self._client.call_async(Trigger.Request()).add_done_callback(self._on_response)

    def _on_response(self, future: Any) -> None:
        response = future.result()
        self._has_responded = True
        self.capture_error = None
        if not response.success:
            message = f"The camera's capture failed: {response.message or 'no reason given'}"
            self.capture_error = FrameRejectedError("fault", "no_capture", message)
            self._on_failure(self.capture_error)
