"""Shows the progress of a long step: as a bar on a terminal, and elsewhere as a log line now and then."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10.0
_SECONDS_BEFORE_BAR = 1.0
_SECONDS_BETWEEN_DRAWS = 0.2

_is_showing = ContextVar("is_showing", default=False)


@dataclass
class StepProgress:
    done: int = 0


@contextmanager
def step(what: str, total: int | None = None, unit: str = "events") -> Iterator[StepProgress]:
    """Shows progress for as long as the block runs. A short step shows nothing, and nor does one inside another."""
    progress = StepProgress()
    if _is_showing.get():
        yield progress
        return
    has_ended = threading.Event()
    show = _draw_bar if sys.stderr.isatty() and log.isEnabledFor(logging.INFO) else _log_lines
    reporter = threading.Thread(
        target=show, args=(what, total, unit, progress, has_ended), name="progress", daemon=True
    )
    reporter.start()
    outer = _is_showing.set(True)
    try:
        yield progress
    finally:
        _is_showing.reset(outer)
        has_ended.set()
        reporter.join()


def _count(done: int, total: int | None, unit: str) -> str:
    if total is not None:
        return f": {done:,} of {total:,} {unit}"
    return f": {done:,} {unit}" if done else ""


def _log_lines(what: str, total: int | None, unit: str, progress: StepProgress, has_ended: threading.Event) -> None:
    began = time.monotonic()
    while not has_ended.wait(SECONDS_BETWEEN_LINES):
        log.info("%s%s, after %.0f s", what, _count(progress.done, total, unit), time.monotonic() - began)


def _draw_bar(what: str, total: int | None, unit: str, progress: StepProgress, has_ended: threading.Event) -> None:
    if has_ended.wait(_SECONDS_BEFORE_BAR):
        return
    columns = (BarColumn(), TimeRemainingColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        bar = bars.add_task(what, total=total)
        while not has_ended.wait(_SECONDS_BETWEEN_DRAWS):
            bars.update(bar, completed=progress.done, description=what + _count(progress.done, total, unit))
