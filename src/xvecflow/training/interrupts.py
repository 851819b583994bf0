"""Putting off Ctrl-C and SIGTERM until there is a checkpoint."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_interrupts() -> Iterator[Event]:
    """Yield an event that is set when the process is asked to stop."""
    asked = Event()
    before = [signal.signal(number, lambda *_: asked.set()) for number in _SIGNALS]
    try:
        yield asked
    finally:
        for number, handler in zip(_SIGNALS, before, strict=True):
            signal.signal(number, handler)
