"""The first stage of the pipeline: decode a record, tokenise it, and put it in its window. It needs no weights."""

import io
import logging
from collections.abc import Hashable
from dataclasses import dataclass

from riparian.engine.prompt import Prompt
from riparian.kernels.resize import Pixels
from riparian.schemas.decision import Failure
from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.decoding import decode
from riparian.stream_worker.record import Record
from riparian.stream_worker.times import epoch_ms
from riparian.stream_worker.windows import View, Windows

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Job:
    """A record with all that its decision needs. Once admitted, jobs can run in any order and any company."""

    record: Record
    event: Event
    view: View | None = None  # None if it was refused
    failure: Failure | None = None
    truncated: bool = False


class Intake:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt
        window = prompt.task.window
        self._windows = None if window is None else Windows(window, prompt.room)
        self._unseen_key = prompt.task.input.key  # to warn about, once: it may be misspelt
        # A time that nothing depends on may be in any form.
        self._needs_time = window is not None and window.expire is not None

    def admit(self, record: Record, mapping: Input | None = None) -> Job:
        """Records must come in their partition's order. `mapping` replaces the task's own."""
        event, error = decode(record, mapping or self._prompt.task.input, self._prompt.frames is not None)
        if error is None:
            try:
                return self._accept(record, event)
            except EventError as refusal:
                error = refusal
        return Job(record, event, failure=Failure(error.code, f"{record.place}: {error.message}"))

    def _accept(self, record: Record, event: Event) -> Job:
        time_ms = epoch_ms(event.time) if self._needs_time and event.time is not None else record.time_ms
        segment, truncated = self._prompt.event(event.state, None if event.image is None else _pixels(event.image))
        if self._windows is None:
            return Job(record, event, View((segment,)), truncated=truncated)
        if event.key is None and self._unseen_key:
            log.warning('%s has no "%s"; events without a key share one window', record.source, self._unseen_key)
            self._unseen_key = None
        return Job(record, event, self._windows.add(record.partition, event.key, time_ms, segment), truncated=truncated)

    def forget(self, partition: Hashable) -> None:
        if self._windows is not None:
            self._windows.forget(partition)


def _pixels(image: bytes) -> Pixels:
    from riparian.stream_worker.media.images import read_pixels  # a text task needn't wait for Pillow to load

    return read_pixels(io.BytesIO(image))
