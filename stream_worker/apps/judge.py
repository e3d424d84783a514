"""Offers the pipeline as a Python call."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from riparian.engine.devices.settings import Settings
from riparian.engine.runtime.pool import EnginePool
from riparian.schemas.decision import Decision
from riparian.schemas.event import Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import record_of_value
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.pipeline.ordered_output import OrderedOutput
from riparian.stream_worker.pipeline.pipeline import Pipeline
from riparian.stream_worker.state.stream_state import StreamState

_UNMAPPED = Input()
_DECISIONS = msgspec.json.Decoder(Decision)


class Judge:
    """A task with its model loaded. Raises RiparianError if the task, the model or the settings can't be used."""

    def __init__(self, task: Task, settings: Settings | None = None) -> None:
        self.task = task
        self._settings = settings or Settings()
        self._loaded_task = LoadedTask(task, EnginePool(self._settings))
        self.fingerprint = self._loaded_task.fingerprint
        self._pipeline = Pipeline(self._settings)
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
                for stage in self._loaded_task.stages:
                    stage.engine.reset()
            self._is_deciding = True
            decisions = self._decide(events)
            self._is_deciding = False
        return decisions

    def _decide(self, events: Iterable[object]) -> list[Decision]:
        pipeline = self._pipeline
        output: OrderedOutput[Job] = OrderedOutput()
        decisions: list[Decision] = []

        def step() -> None:
            pipeline.step()
            # Only the decisions are kept, because a job holds its whole window.
            decisions.extend(_own_decision(job) for job in output.take())

        for event in events:
            self._count += 1
            mapping = _UNMAPPED if isinstance(event, Event) else self.task.input
            for record in items_of(record_of_value(event, self._count), mapping):
                while pipeline.batcher.is_full():
                    step()
                job = Job.admit(self._loaded_task, record, self._state, mapping)
                output.add(job, [job])
                pipeline.put(job)
        while output:
            step()
        return decisions


def _own_decision(job: Job) -> Decision:
    """Returns a decision that shares nothing with the answer cache, since the caller may change it."""
    return job.decided() if job.encoded_answers is None else _DECISIONS.decode(job.encoded_decision())
