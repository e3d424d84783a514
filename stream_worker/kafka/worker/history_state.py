"""Stores histories in the state topic: one record for each key. Each commit of the key's events replaces it."""

from collections.abc import Iterable, Iterator

import msgspec

from riparian.kernels.tabular._native import CellTable
from riparian.schemas.errors import RiparianError
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.pipeline.loaded_task import LoadedTask
from riparian.stream_worker.service.routing import PartitionState, WindowOwner
from riparian.stream_worker.state.facts.history import KeyHistory, OlderNames, table_of

# The first byte of each value is its version. Version 1 lacks the last two fields, and its digest covers the time.
VERSIONS = (b"\x01", b"\x02")
_OVERHEAD_BYTES = 32 << 10  # beside its cells, for a record's key and the names of its columns


class _Key(msgspec.Struct):
    history_of: WindowOwner
    key: str | None


class _History(msgspec.Struct, array_like=True):
    """The stored form of a KeyHistory."""

    history_digest: str
    taken: int
    forgotten_ms: float | None
    columns: dict[str, bytes]
    older_names: dict[str, tuple[bytes, bool]] = {}
    unread_until: dict[str, int] = {}


_KEYS = msgspec.json.Decoder(_Key)
_ENTRIES = msgspec.msgpack.Decoder(tuple[tuple[int, int], _History])  # after the offset and item of its last event


def is_history_key(key: bytes) -> bool:
    return key.startswith(b'{"history_of"')


def key_of(owner: WindowOwner, event_key: str | None) -> bytes:
    return msgspec.json.encode(_Key(owner, event_key))


def check_room(loaded_task: LoadedTask, topic: str, room: int) -> None:
    """Raises RiparianError if a task's full history is too large for the state topic, where it would stall commits."""
    rule = loaded_task.intake.history_rule
    needed = 0 if rule is None else rule.most_bytes + _OVERHEAD_BYTES
    if needed > room:
        raise RiparianError(
            f"task {loaded_task.task.name}: a key's history can take {needed:,} bytes, and a message of {topic} "
            f"only {room:,}. Raise that topic's max.message.bytes, or set a lower [history] size."
        )


def value_of(position: tuple[int, int], history: KeyHistory) -> bytes:
    columns = {column: history.column_bytes(column) for column in history.columns}
    older_names = {column: (names.table.column(0), names.is_whole) for column, names in history.older_names.items()}
    stored = _History(
        history.history_digest, history.taken, history.forgotten_ms, columns, older_names, {**history.unread_until}
    )
    return VERSIONS[-1] + msgspec.msgpack.encode((position, stored))


def changes(rows: Iterable[tuple[WindowOwner, Job, int]]) -> Iterator[tuple[bytes, bytes | None]]:
    """Yields the keys and values that store what a commit's events did to the histories. Each is encoded only once."""
    last: dict[tuple[WindowOwner, str | None], tuple[tuple[int, int], KeyHistory] | None] = {}
    for owner, job, row in rows:
        if (change := job.batch.history_changes.get(row)) is not None:
            for event_key in change.forgotten_keys:
                last[owner, event_key] = None
            key = owner, job.batch.events[row].key
            last.pop(key, None)  # The records are to be in the order of their last events.
            last[key] = job.batch.records[row].position, change.history
    for (owner, event_key), newest in last.items():
        yield key_of(owner, event_key), None if newest is None else value_of(*newest)


class StoredHistories:
    """Decodes the histories' records of one partition."""

    def __init__(self) -> None:
        self._records: list[tuple[tuple[int, int], _Key, KeyHistory]] = []
        self._layouts: dict[tuple[str, ...], dict[str, int]] = {}  # Histories with the same columns share them.
        self.end = 0  # the input's offset after the last event that it knows

    def add(self, key: bytes, value: bytes) -> None:
        position, stored = _ENTRIES.decode(memoryview(value)[1:])
        columns, table = table_of(stored.columns)
        columns = self._layouts.setdefault(tuple(columns), columns)
        older_names = {
            column: OlderNames(CellTable([cells]), is_whole) for column, (cells, is_whole) in stored.older_names.items()
        }
        history = KeyHistory(
            stored.history_digest, stored.taken, stored.forgotten_ms, columns, table, older_names, stored.unread_until
        )
        self._records.append((position, _KEYS.decode(key), history))
        self.end = max(self.end, position[0] + 1)

    def restore_into(self, state: PartitionState, offset: int) -> None:
        """Adds the histories to the state of a partition that goes on at this offset."""
        for position, key, history in sorted(self._records, key=lambda record: record[0]):
            state[key.history_of].histories.restore(key.key, history, position if position[0] >= offset else None)
