"""Lets one thread at a time use an engine, and shows others whether it is making progress."""

import contextlib
import threading
import time
from collections.abc import Iterator


class Heartbeat:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_beat: float | None = None  # None while the engine is idle

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            self.beat()
            try:
                yield
            finally:
                self._last_beat = None

    def beat(self) -> None:
        self._last_beat = time.monotonic()

    def silent_seconds(self) -> float:
        """Returns the time since a busy engine last finished a step, or 0 for an idle engine."""
        last_beat = self._last_beat
        return 0.0 if last_beat is None else time.monotonic() - last_beat
