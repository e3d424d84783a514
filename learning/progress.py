"""Logs the progress of a long step. Unlike a progress bar, a log line also shows where there is no terminal."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10.0


@dataclass
class StepProgress:
    done: int = 0  # events


@contextmanager
def step(what: str, total: int | None = None) -> Iterator[StepProgress]:
    """Logs a line now and then for as long as the block runs. A short step logs nothing."""
    progress = StepProgress()
    began = time.monotonic()
    has_ended = threading.Event()

    def report() -> None:
        while not has_ended.wait(SECONDS_BETWEEN_LINES):
            count = ""
            if total is not None:
                count = f": {progress.done:,} of {total:,} events"
            elif progress.done:
                count = f": {progress.done:,} events"
            log.info("%s%s, after %.0f s", what, count, time.monotonic() - began)

    reporter = threading.Thread(target=report, name="progress", daemon=True)
    reporter.start()
    try:
        yield progress
    finally:
        has_ended.set()
        reporter.join()
