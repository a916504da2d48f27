"""Ctrl-C and SIGTERM, held back until the step under way has ended."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[list[float]]:
    """A list that is empty until Ctrl-C or SIGTERM arrives. Asking again, a second or more later, stops at once."""
    requests: list[float] = []

    def take(*_: object) -> None:
        requests.append(time.monotonic())
        if requests[-1] > requests[0] + 1:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, take) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
