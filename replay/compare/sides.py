"""Reads one side of a comparison: a file of decisions, or a recording, which also has their events."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from riparian.replay.recording.entries import RanTask, record_of
from riparian.replay.recording.file import Recording, is_recording
from riparian.schemas.decision import Decision
from riparian.schemas.errors import RiparianError
from riparian.schemas.event import Event
from riparian.schemas.recording import TaskEntry
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.sources.inputs import read_records


def _number(text: str) -> int | float:
    """Returns 7 for 7.0, which is how a tool such as pandas may write a whole number back."""
    number = float(text)
    if math.isinf(number):
        raise msgspec.DecodeError("a number is out of range")
    return int(number) if number.is_integer() else number


_JSON = msgspec.json.Decoder(float_hook=_number)


class SideEntry(NamedTuple):
    decision: Decision
    event: Event | None = None


class Side:
    def __init__(self, path: str) -> None:
        self.path = path
        self._recording = Recording(path) if is_recording(path) else None
        self._records = None if self._recording else read_records(path, Input(format="json"))
        self.ran_tasks: list[RanTask] = []  # as far as a recording has been read

    @property
    def is_cut_off(self) -> bool:
        return bool(self._recording and self._recording.is_cut_off)

    def __iter__(self) -> Iterator[SideEntry]:
        if recording := self._recording:
            mappings = {}
            for entry in recording:
                if isinstance(entry, TaskEntry):
                    task = recording.task(entry)
                    mappings[entry.fingerprint] = task.input
                    self.ran_tasks.append(RanTask(task, entry.fingerprint, entry.parts))
                elif not entry.is_context:
                    for decision in recording.decisions(entry):
                        mapping = mappings.get(decision.fingerprint, Input())
                        event, _ = decode(items_of(record_of(entry), mapping)[0], mapping)
                        yield SideEntry(decision, event)
        for record in self._records or ():
            yield SideEntry(decision_of(record, self.path))


def decision_of(record: Record, path: str) -> Decision:
    """Reads one line of a file of decisions. Raises RiparianError if it is something else."""
    try:
        return msgspec.convert(_JSON.decode(record.value), Decision)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        cause = record.failure.message if record.failure else error
        raise RiparianError(f"{path}: {record.source} is no decision ({cause})") from None
