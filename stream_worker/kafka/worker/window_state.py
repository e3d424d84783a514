"""Stores windows in the state topic: a record for each event in a window, and a tombstone when it leaves."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from riparian.schemas.facts import FactValues
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.service.routing import PartitionState, WindowOwner
from riparian.stream_worker.state.expiry import NO_CLOCK, KeyTimes, StreamClock
from riparian.stream_worker.state.masked_event import MaskedEvent
from riparian.stream_worker.state.windows import Departed

log = logging.getLogger(__name__)

VERSION = b"\x01"  # the first byte of each value


class _Entry(msgspec.Struct):
    """The stored form of one event in a window."""

    fingerprint: str
    offset: int  # of its event
    start: int  # of its window
    time_ms: int | None  # the latest of its key
    state: bytes | None  # JSON; None if it was too large to keep
    image: bytes | None
    # The rest of its key's times. Older workers don't write these.
    previous_ms: int | None = None
    has_advanced: bool = True
    item: int = 0  # of its event, in a record that holds several
    window_digest: str | None = msgspec.field(default=None, name="basis")  # of its task
    facts: FactValues | None = None
    clock: StreamClock = NO_CLOCK  # of its stream

    @property
    def position(self) -> tuple[int, int]:
        return self.offset, self.item

    def can_follow(self, earlier: "_Entry") -> bool:
        if earlier.fingerprint == self.fingerprint:
            return True
        return self.window_digest is not None and earlier.window_digest in (None, self.window_digest)


_KEYS = msgspec.json.Decoder(tuple[str, bool, str | None, int])  # a window owner, an event's key, and its number
_ENTRIES = msgspec.msgpack.Decoder(_Entry)


def _state_key(owner: WindowOwner, event_key: str | None, number: int) -> bytes:
    return msgspec.json.encode((owner.task, owner.is_shadow, event_key, number))


def keys_of(owner: WindowOwner, departed: Departed) -> Iterator[bytes]:
    """Yields the state topic's keys for events that have left their windows."""
    for event_key, numbers in departed:
        for number in numbers:
            yield _state_key(owner, event_key, number)


def changes(owner: WindowOwner, job: Job, row: int, room: int) -> Iterator[tuple[bytes, bytes | None]]:
    """Yields the keys and values that store what a job's event did to the windows. A message may have `room` bytes.

    The tombstones of the windows that the job dropped come with its first row.
    """
    batch = job.batch
    if row == 0:
        for key in keys_of(owner, batch.dropped_windows):
            yield key, None
    window = batch.windows.get(row)
    if window is None:
        return
    for key in keys_of(owner, window.departed):
        yield key, None
    if window.range is None:
        return
    source, event = batch.records[row].source, batch.events[row]
    entry = _Entry(
        fingerprint=job.loaded_task.fingerprint,
        offset=source.offset or 0,
        start=window.start,
        time_ms=window.times.latest_ms,
        state=msgspec.json.encode(window.state),
        image=event.image,
        previous_ms=window.times.previous_ms,
        has_advanced=window.times.has_advanced,
        item=source.item or 0,
        window_digest=job.loaded_task.intake.window_digest,
        facts=batch.facts[row].values if row in batch.facts else None,
        clock=window.clock,
    )
    entries = [
        # These get an earlier offset. If a crash stores only them, the restore then doesn't skip the event.
        replace(entry, offset=entry.offset - 1, item=0, state=msgspec.json.encode(state), image=image, facts=facts)
        for state, image, facts in window.returned
    ]
    for number, own in enumerate([*entries, entry], window.range.last - len(entries)):
        key = _state_key(owner, event.key, number)
        value = msgspec.msgpack.encode(own)
        if len(key) + len(value) >= room:
            log.warning("%s is too large for the state topic, so its window won't survive a restart", source)
            value = msgspec.msgpack.encode(replace(own, state=None, image=None))
        yield key, VERSION + value


class StoredWindows:
    """Decodes the windows' records of one partition."""

    def __init__(self) -> None:
        self._streams: defaultdict[tuple[WindowOwner, str | None], dict[int, _Entry]] = defaultdict(dict)
        self.end = 0  # the input's offset after the last event in a window

    def add(self, key: bytes, value: bytes) -> None:
        task, is_shadow, event_key, number = _KEYS.decode(key)
        entry = _ENTRIES.decode(value[1:])
        self._streams[WindowOwner(task, is_shadow), event_key][number] = entry
        self.end = max(self.end, entry.offset + 1)

    def ends_with_items(self) -> bool:
        """Returns whether the last record held several events. Without transactions, a crash may store only some."""
        entries = (entry for entries in self._streams.values() for entry in entries.values())
        return any(entry.item and entry.offset == self.end - 1 for entry in entries)

    def restore_into(self, state: PartitionState, window_digests: Mapping[str, str]) -> list[bytes]:
        """Adds the windows to the state, and returns the keys of the orphans: records that are in no whole window.

        Older workers stored no window digest, or one by an older rule. So `window_digests`, which has the digest of
        each known fingerprint, replaces the stored one.
        """
        orphan_keys = []
        # Keys are restored in the order of their newest events, which is the order in which they were last used.
        streams = sorted(self._streams.items(), key=lambda item: max(entry.position for entry in item[1].values()))
        for (owner, key), entries in streams:
            for entry in entries.values():
                entry.window_digest = window_digests.get(entry.fingerprint, entry.window_digest)
            last, newest = max(entries.items(), key=lambda item: (item[1].position, item[0]))
            numbers = range(newest.start, last + 1)
            events = _contents(entries, numbers, newest)
            if len(events) == len(numbers):
                state[owner].windows.restore(
                    key, newest.fingerprint, newest.window_digest, newest.start, _times(newest), events, newest.clock
                )
            else:
                log.warning("the window that ends at offset %d is not whole, so it begins again", newest.offset)
                numbers = range(0)
            orphan_keys += [_state_key(owner, key, number) for number in entries if number not in numbers]
        return orphan_keys


def _contents(entries: Mapping[int, _Entry], numbers: range, newest: _Entry) -> list[MaskedEvent]:
    """Returns the numbered events that were stored whole, by a task whose windows the newest one's continues."""
    contents = []
    for number in numbers:
        entry = entries.get(number)
        if entry is not None and entry.state and newest.can_follow(entry):
            contents.append(MaskedEvent(msgspec.json.decode(entry.state), entry.image, entry.facts))
    return contents


def _times(entry: _Entry) -> KeyTimes:
    previous_ms = entry.time_ms if entry.previous_ms is None else entry.previous_ms
    return KeyTimes(entry.time_ms, previous_ms, entry.has_advanced)
