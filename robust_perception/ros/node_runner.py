"""The main loop of a node's process."""

import signal
import sys
from collections.abc import Callable
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.signals import SignalHandlerOptions

from robust_perception.errors import InputError

SIGNAL_POLL_PERIOD_S = 0.2  # Upper bound on the response time to Ctrl-C.
INPUT_ERROR_EXIT_STATUS = 2


def run_node(make_node: Callable[[], Any]) -> int:
    """Spin a node until SIGINT, SIGTERM or its `exit_status` is set. Invalid input prints one message and returns 2.

    A signal only ends the loop. rclpy's own handler would shut the context down while other threads still publish.
    """
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _: received_signals.append(number))
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        return _report_input_error(f"Invalid ROS arguments or parameter file: {error}")
    try:
        node = make_node()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        try:
            while not received_signals and getattr(node, "exit_status", None) is None:
                executor.spin_once(SIGNAL_POLL_PERIOD_S)
        finally:
            executor.shutdown()
            node.destroy_node()
        return getattr(node, "exit_status", None) or 0
    except InputError as error:
        return _report_input_error(str(error))
    finally:
        rclpy.shutdown()


def _report_input_error(message: str) -> int:
    print(f"error: {message}", file=sys.stderr)
    return INPUT_ERROR_EXIT_STATUS
