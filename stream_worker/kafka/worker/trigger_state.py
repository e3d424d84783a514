"""Stores triggers in the state topic: a record for each key that has one on, or a streak."""

from collections.abc import Iterator

import msgspec

from riparian.schemas.triggers import TriggerStates
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.service.routing import PartitionState, WindowOwner

VERSION = b"\x01"  # the first byte of each value


class _Key(msgspec.Struct):
    """A record's key, as a JSON object. A window's keys are JSON arrays."""

    triggers_of: str  # the task's name
    key: str | None


class _Entry(msgspec.Struct):
    position: tuple[int, int] = msgspec.field(name="place")  # the offset and the item of the key's last event
    states: TriggerStates


_KEYS = msgspec.json.Decoder(_Key)
_ENTRIES = msgspec.msgpack.Decoder(_Entry)


def is_trigger_key(key: bytes) -> bool:
    return key.startswith(b'{"triggers_of"')


def key_of(task_name: str, event_key: str | None) -> bytes:
    return msgspec.json.encode(_Key(task_name, event_key))


def changes(job: Job, row: int) -> Iterator[tuple[bytes, bytes | None]]:
    """Yields the keys and values that store what one of a job's decisions did to the triggers."""
    move = job.moves.get(row)
    if move is None:
        return
    task_name = job.loaded_task.task.name
    for event_key in move.forgotten_keys:
        yield key_of(task_name, event_key), None
    if move.after:  # Unchanged states are stored too, because the position shows which key is the oldest.
        entry = _Entry(job.batch.records[row].position, move.after)
        yield key_of(task_name, job.batch.events[row].key), VERSION + msgspec.msgpack.encode(entry)
    elif move.before:
        yield key_of(task_name, job.batch.events[row].key), None


class StoredTriggers:
    """Decodes the triggers' records of one partition."""

    def __init__(self) -> None:
        self._records: list[tuple[_Key, _Entry]] = []
        self.end = 0  # the input's offset after the last event that it knows

    def add(self, key: bytes, value: bytes) -> None:
        entry = _ENTRIES.decode(value.removeprefix(VERSION))
        self._records.append((_KEYS.decode(key), entry))
        self.end = max(self.end, entry.position[0] + 1)

    def restore_into(self, state: PartitionState) -> None:
        for key, entry in sorted(self._records, key=lambda record: record[1].position):
            state[WindowOwner(key.triggers_of, is_shadow=False)].triggers.restore(key.key, entry.states, entry.position)
