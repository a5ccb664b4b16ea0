"""Requests to stop a training: Slurm's warning, a polite kill, and Ctrl-C."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from neptune.errors import StoppedEarly

_SCHEDULER = [number for number in signal.Signals if number.name in ("SIGUSR1", "SIGTERM")]
SIGNALS = [*_SCHEDULER, signal.SIGINT]


@contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[[int, Any], None]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers} if in_main_thread else {}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextmanager
def stopping_at_once() -> Iterator[None]:
    """For work that leaves nothing to save. The exit status still tells a job script to queue the run again."""

    def stop(number: int, _: Any) -> None:
        raise StoppedEarly("Stopped on request, with nothing lost. Run the same command to go on.")

    with _handled(_SCHEDULER, stop):
        yield


@contextmanager
def stopping_later() -> Iterator[threading.Event]:
    """Turn the requests into a flag. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def request(number: int, _: Any) -> None:
        if number == signal.SIGINT and requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    with _handled(SIGNALS, request):
        yield requested
