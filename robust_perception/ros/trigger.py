"""The services ~/recognize and ~/add_view, which answer each request with the result of one frame."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

from std_srvs.srv import Trigger

from robust_perception.workcell.configuration import NodeSettings
from robust_perception.workcell.report import FrameRejectedError, FrameResult


@dataclass(frozen=True, eq=False)
class PendingRequest:
    send_response: Callable[[Any], None]
    adds_view: bool
    time_ns: int  # On the node's clock.
    expiry_time: float  # Monotonic seconds.


class RecognizeService:
    """Defers each response until a frame exposed after the request has been searched.

    rclpy sends a response as soon as the callback returns, and blocking there would also block the image callbacks.
    So each service's `send_response` is replaced by `_enqueue_request`, and the original is called later.
    """

    def __init__(self, node: Any, get_settings: Callable[[], NodeSettings], on_request: Callable[[], None]) -> None:
        self._node = node
        self._get_settings = get_settings
        self._on_request = on_request
        self._requests: list[PendingRequest] = []
        self._lock = threading.Lock()
        for name, adds_view in (("~/recognize", False), ("~/add_view", True)):
            service = node.create_service(Trigger, name, lambda _, response: response)
            service.send_response = partial(self._enqueue_request, service.send_response, adds_view)

    def find_requests(self, max_time_ns: int) -> list[PendingRequest]:
        """Return the pending requests that were received by `max_time_ns`."""
        with self._lock:
            return [request for request in self._requests if request.time_ns <= max_time_ns]

    def has_expired_request(self) -> bool:
        with self._lock:
            return any(request.expiry_time <= monotonic() for request in self._requests)

    def answer_requests(self, requests: list[PendingRequest], frame_result: FrameResult) -> None:
        self._send_responses(lambda request: request in requests, frame_result)

    def reject_requests(self, error: FrameRejectedError, only_expired: bool = False) -> None:
        frame_result = FrameResult(self._node.get_clock().now().nanoseconds, "", "", error.result)
        self._send_responses(lambda request: not only_expired or request.expiry_time <= monotonic(), frame_result)

    def _enqueue_request(self, send_response: Callable[[Any, Any], None], adds_view: bool, _: Any, header: Any) -> None:
        time_ns = self._node.get_clock().now().nanoseconds
        expiry_time = monotonic() + self._get_settings().trigger_timeout
        request = PendingRequest(lambda response: send_response(response, header), adds_view, time_ns, expiry_time)
        with self._lock:
            self._requests.append(request)
        self._on_request()

    def _send_responses(self, predicate: Callable[[PendingRequest], bool], frame_result: FrameResult) -> None:
        with self._lock:
            selected_requests = [request for request in self._requests if predicate(request)]
            self._requests = [request for request in self._requests if request not in selected_requests]
        for request in selected_requests:
            success = frame_result.result.light == "green"
            response = Trigger.Response(success=success, message=json.dumps(frame_result.to_json()))
            with suppress(RuntimeError):  # The client has disconnected.
                request.send_response(response)
