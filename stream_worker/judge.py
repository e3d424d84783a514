"""The pipeline as a Python call."""

import threading
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from riparian.engine.settings import Settings
from riparian.schemas.decision import Decision, Failure, Source
from riparian.schemas.event import Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.decider import Decider
from riparian.stream_worker.pipeline import Outcome, Pipeline
from riparian.stream_worker.record import Record

_UNMAPPED = Input()


class Judge:
    """A task with its model loaded. Raises RiparianError if the task, the model or the settings can't be used."""

    def __init__(self, task: Task, settings: Settings | None = None) -> None:
        self.task = task
        self._pipeline = Pipeline(Decider(task, settings or Settings()))
        self.fingerprint = self._pipeline.decider.fingerprint
        self._lock = threading.Lock()

    def decide(self, events: Iterable[Event | Mapping[str, Any] | str | bytes]) -> list[Decision]:
        """One decision for each event, in order. Windows, and the count behind default ids, go on from call to call.

        An Event is taken as it is. Anything else is read like a line of a file, through the task's `[input]`.
        """
        if isinstance(events, Event | Mapping | str | bytes):
            raise TypeError("decide takes several events: put a single one in a list")
        pipeline = self._pipeline
        outcomes: list[Outcome] = []
        with self._lock:
            first = pipeline.count  # a call that was interrupted may have left earlier events in the queue
            for event in events:
                while pipeline.batcher.is_full:
                    outcomes += pipeline.step()
                pipeline.put(_record(event, pipeline.count + 1), _UNMAPPED if isinstance(event, Event) else None)
            while pipeline.batcher.cost:
                outcomes += pipeline.step()
        return [outcome.decision for outcome in sorted(outcomes) if outcome.number >= first]


def _record(event: object, item: int) -> Record:
    record = Record(value=b"", source=Source(item=item), id=str(item))
    if isinstance(event, bytes):
        record.value = event
    elif isinstance(event, str):
        record.value = event.encode(errors="surrogatepass")
    else:
        try:
            is_record = isinstance(event, Event | Mapping)
            record.value = msgspec.json.encode(event if is_record else {"state": event}, enc_hook=_as_dict)
        except RecursionError:
            record.failure = Failure("too_deep", "the event is nested too deeply")
        except (TypeError, ValueError, OverflowError) as error:
            record.failure = Failure("invalid_json", f"the event can't be written as JSON ({error})")
    return record


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
