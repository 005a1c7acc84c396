"""Turns Ctrl-C and SIGTERM into a request to stop, so that the best model so far is still exported."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    requested = threading.Event()

    def request(*_: object) -> None:
        if requested.is_set():
            raise KeyboardInterrupt  # a second signal exits at once
        requested.set()

    caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, request) for number in caught}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
