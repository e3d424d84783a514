"""Offers the pipeline as a Python call."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import msgspec

from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Decision
from riparian.schemas.event import Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record, record_of_value
from riparian.stream_worker.pipeline.batch_size import in_batches
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.state.stream_state import StreamState

_DECISIONS = msgspec.json.Decoder(Decision)
_JOBS_AHEAD = 16


class Judge:
    """A task with its model loaded. Raises RiparianError if the task, the model or the settings can't be used."""

    def __init__(self, task: Task, settings: Settings | None = None) -> None:
        self.task = task
        self._settings = settings or Settings()
        self._loaded_task = LoadedTask(task, EnginePool(self._settings))
        self._task_for_events = self._loaded_task.with_mapping(Input())
        self.fingerprint = self._loaded_task.fingerprint
        self._pipeline = Pipeline(self._settings)
        self._batch_size = self._pipeline.batch_size()
        self._state = StreamState()
        self._count = 0
        self._lock = threading.Lock()
        self._is_deciding = False

    def decide(self, events: Iterable[Event | Mapping[str, Any] | str | bytes]) -> list[Decision]:
        """Returns a decision for each event, in order. Windows, triggers and the count of ids outlast a call.

        An Event is taken as it is. Anything else is read like a line of a file, through the task's `[input]`. After
        Ctrl-C or any other exception the next call works as usual, and the events that were read stay in their windows.
        """
        if isinstance(events, Event | Mapping | str | bytes):
            raise TypeError("decide takes several events: put a single one in a list")
        with self._lock:
            if self._is_deciding:
                # The last call was cut short, perhaps between any two statements, so nothing that it used is trusted.
                self._pipeline = Pipeline(self._settings)
                for stage in self._loaded_task.cascade.stages:
                    stage.engine.reset()
            self._is_deciding = True
            decisions = self._decide(events)
            self._is_deciding = False
        return decisions

    def _decide(self, events: Iterable[object]) -> list[Decision]:
        pipeline = self._pipeline
        waiting: deque[Job] = deque()
        decisions: list[Decision] = []

        def finish_oldest() -> None:
            job = waiting.popleft()
            while not job.is_done:
                pipeline.step()
            job.move_triggers()
            # The caller may change these copies, which share nothing with the answer cache or with each other.
            decisions.extend(map(_DECISIONS.decode, job.encoded_decisions()))

        for is_event, run in groupby(events, lambda event: isinstance(event, Event)):
            loaded_task = self._task_for_events if is_event else self._loaded_task
            for records in in_batches(self._records(run, loaded_task.intake.reader.mapping), self._batch_size):
                for job in pipeline.admit_all(loaded_task, records, self._state, self._batch_size):
                    waiting.append(job)
                    pipeline.put(job)
                    while len(waiting) > _JOBS_AHEAD or pipeline.batcher.is_full():
                        finish_oldest()
        while waiting:
            finish_oldest()
        return decisions

    def _records(self, events: Iterable[object], mapping: Input) -> Iterator[Record]:
        for event in events:
            self._count += 1
            yield from items_of(record_of_value(event, self._count), mapping)
