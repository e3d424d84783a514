"""Lets `run` close its files in good order when a signal stops it."""

import contextlib
import signal
from collections.abc import Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """SIGTERM, SIGHUP or Ctrl-C has come."""


class StopSignals:
    """Holds back a signal until the command is `interruptible`, so that it never cuts a write to a file in two.

    When the block ends, a deferred signal has its usual effect. A second signal has that effect at once.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._is_interruptible = False
        # A background job ignores SIGINT, and one under nohup ignores SIGHUP.
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        self._usual_handlers = {number: usual for number, usual in handlers.items() if usual is not signal.SIG_IGN}

    def __enter__(self) -> "StopSignals":
        for number in self._usual_handlers:
            signal.signal(number, self._receive)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._restore_handlers()
        if self.received is not None and (error is None or isinstance(error, Stopped)):
            signal.raise_signal(self.received)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Raises Stopped as soon as a signal has come."""
        self._is_interruptible = True
        try:
            if self.received is not None:
                raise Stopped
            yield
        finally:
            self._is_interruptible = False

    def _receive(self, number: int, frame: object) -> None:
        self.received = number
        self._restore_handlers()
        if self._is_interruptible:
            raise Stopped

    def _restore_handlers(self) -> None:
        for number, usual in self._usual_handlers.items():
            signal.signal(number, usual)
