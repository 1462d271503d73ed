"""Signal handling that lets a terminated replay finish its output bag.

Python runs signal handlers in the main thread only, so these context managers have no effect in other threads.
"""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def unwind_on_termination() -> AbstractContextManager[None]:
    """On SIGTERM or SIGHUP, run the block's cleanup code before the signal takes effect."""
    return _intercept_signals(TERMINATION_SIGNALS, interrupt=True)


def defer_termination() -> AbstractContextManager[None]:
    """On SIGINT, SIGTERM or SIGHUP, complete the block before the signal takes effect."""
    return _intercept_signals((signal.SIGINT, *TERMINATION_SIGNALS), interrupt=False)


@contextmanager
def _intercept_signals(signal_numbers: Sequence[int], interrupt: bool) -> Iterator[None]:
    """Raise the first received signal again after the block. With `interrupt`, it also raises SystemExit inside."""
    received_numbers: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_numbers.append(signal_number)
        if interrupt and len(received_numbers) == 1:
            raise SystemExit(128 + signal_number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in signal_numbers
        if is_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received_numbers:
            signal.raise_signal(received_numbers[0])
