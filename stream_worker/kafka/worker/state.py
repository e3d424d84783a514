"""Stores windows in a compacted topic: a record for each event in a window, and a tombstone when it leaves.

The same topic has the records of history_state.py and trigger_state.py.

Offsets alone wouldn't do, because retention and compaction remove the input. The KV cache is never stored: it is
computed again, to the same bits.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from riparian.schemas.errors import RiparianError
from riparian.schemas.facts import FactValues
from riparian.stream_worker.kafka.topics import roomy_configs
from riparian.stream_worker.kafka.worker import history_state, trigger_state
from riparian.stream_worker.pipeline.job import Job
from riparian.stream_worker.service.routing import PartitionState, WindowOwner
from riparian.stream_worker.state.expiry import NO_CLOCK, KeyTimes, StreamClock
from riparian.stream_worker.state.stream_state import StreamState
from riparian.stream_worker.state.windows import Content, Departed

log = logging.getLogger(__name__)

# Only closed segments are compacted, and a restore reads all the rest.
_SMALL_SEGMENTS = {"segment.bytes": str(64 << 20), "segment.ms": str(3_600_000)}
TOPIC_CONFIGS = roomy_configs({"cleanup.policy": "compact"}, _SMALL_SEGMENTS)
_VERSION = b"\x01"  # the first byte of each value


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
    basis: str | None = None  # of its task's windows
    facts: FactValues | None = None
    clock: StreamClock = NO_CLOCK  # of its stream

    @property
    def place(self) -> tuple[int, int]:
        return self.offset, self.item

    def can_follow(self, earlier: "_Entry") -> bool:
        if earlier.fingerprint == self.fingerprint:
            return True
        return self.basis is not None and earlier.basis in (None, self.basis)


_KEYS = msgspec.json.Decoder(tuple[str, bool, str | None, int])  # a window owner, an event's key, and its number
_ENTRIES = msgspec.msgpack.Decoder(_Entry)


def state_topic(group: str, input_topic: str) -> str:
    return f"{re.sub(r'[^a-zA-Z0-9._-]', '-', group)}.{input_topic}.state"


def _state_key(owner: WindowOwner, event_key: str | None, number: int) -> bytes:
    return msgspec.json.encode((owner.task, owner.is_shadow, event_key, number))


def keys_of(owner: WindowOwner, departed: Departed) -> Iterator[bytes]:
    """Yields the state topic's keys for events that have left their windows."""
    for event_key, numbers in departed:
        for number in numbers:
            yield _state_key(owner, event_key, number)


def forget(state: PartitionState) -> list[bytes]:
    """Empties a partition's state, and returns the keys of the records that held it."""
    keys: list[bytes] = []
    for owner, stream in state.items():
        keys += keys_of(owner, stream.windows.clear())
        keys += [history_state.key_of(owner, event_key) for event_key in stream.histories.clear()]
        keys += [trigger_state.key_of(owner.task, event_key) for event_key in stream.triggers.clear()]
    return keys


def changes(owner: WindowOwner, job: Job, room: int) -> Iterator[tuple[bytes, bytes | None]]:
    """Yields the keys and values that store what a job did to the windows. A message may have `room` bytes."""
    window = job.window
    if window is None:
        return
    for key in keys_of(owner, window.departed):
        yield key, None
    if window.range is None:
        return
    entry = _Entry(
        fingerprint=job.loaded_task.fingerprint,
        offset=job.record.source.offset or 0,
        start=window.start,
        time_ms=window.times.latest_ms,
        state=msgspec.json.encode(window.state),
        image=job.event.image,
        previous_ms=window.times.previous_ms,
        has_advanced=window.times.has_advanced,
        item=job.record.source.item or 0,
        basis=job.loaded_task.intake.window_digest,
        facts=None if job.facts is None else job.facts.values,
        clock=window.clock,
    )
    entries = [
        # Each gets an offset before the event's, so that a crash between the records doesn't pass the event over.
        replace(entry, offset=entry.offset - 1, item=0, state=msgspec.json.encode(state), image=image, facts=facts)
        for state, image, facts in window.returned
    ]
    for number, own in enumerate([*entries, entry], window.range.last - len(entries)):
        key = _state_key(owner, job.event.key, number)
        value = msgspec.msgpack.encode(own)
        if len(key) + len(value) >= room:
            log.warning("%s is too large for the state topic, so its window won't survive a restart", job.record.source)
            value = msgspec.msgpack.encode(replace(own, state=None, image=None))
        yield key, _VERSION + value


class Stored:
    """Decodes one partition of the state topic."""

    def __init__(self, records: Mapping[bytes, bytes], place: str) -> None:
        self._streams: defaultdict[tuple[WindowOwner, str | None], dict[int, _Entry]] = defaultdict(dict)
        self._triggers = trigger_state.StoredTriggers()
        self._histories = history_state.StoredHistories()
        for key, value in records.items():
            if not value.startswith(history_state.VERSIONS if history_state.is_history_key(key) else _VERSION):
                raise RiparianError(f"{place} has state of an unknown version. Is this release too old?")
            try:
                if trigger_state.is_trigger_key(key):
                    self._triggers.add(key, value)
                elif history_state.is_history_key(key):
                    self._histories.add(key, value)
                else:
                    task, is_shadow, event_key, number = _KEYS.decode(key)
                    self._streams[WindowOwner(task, is_shadow), event_key][number] = _ENTRIES.decode(value[1:])
            except (msgspec.DecodeError, ValueError) as error:
                raise RiparianError(f"{place} has a record that is no window state: {error}") from None
        offsets = (entry.offset for entries in self._streams.values() for entry in entries.values())
        self.end = max(offsets, default=-1) + 1  # the input's offset after the last event in a window
        self.known_end = max(
            self.end, self._triggers.end, self._histories.end
        )  # and after the last that has left any trace
        # Without transactions, a crash may have let only some of the last record's items into the state.
        self.ends_with_items = any(
            entry.item and entry.offset == self.end - 1
            for entries in self._streams.values()
            for entry in entries.values()
        )

    def state(self, bases: Mapping[str, str], offset: int = 0) -> tuple[PartitionState, list[bytes]]:
        """Returns the state for going on at `offset`, and the keys of the records that belong to no whole window.

        `bases` has the basis of each known fingerprint. Older workers' records name none, or one by an older rule.
        """
        state: PartitionState = defaultdict(StreamState)
        self._triggers.restore_into(state)
        self._histories.restore_into(state, offset)
        stray_keys = []
        # Keys are restored in the order of their newest events, which is the order in which they were last used.
        streams = sorted(self._streams.items(), key=lambda item: max(entry.place for entry in item[1].values()))
        for (owner, key), entries in streams:
            for entry in entries.values():
                entry.basis = bases.get(entry.fingerprint, entry.basis)
            last, newest = max(entries.items(), key=lambda item: (item[1].place, item[0]))
            numbers = range(newest.start, last + 1)
            events = _contents(entries, numbers, newest)
            if len(events) == len(numbers):
                state[owner].windows.restore(
                    key, newest.fingerprint, newest.basis, newest.start, _times(newest), events, newest.clock
                )
            else:
                log.warning("the window that ends at offset %d is not whole, so it begins again", newest.offset)
                numbers = range(0)
            stray_keys += [_state_key(owner, key, number) for number in entries if number not in numbers]
        return state, stray_keys


def _contents(entries: Mapping[int, _Entry], numbers: range, newest: _Entry) -> list[Content]:
    """Returns the numbered events that were stored whole, by a task whose windows the newest one's continues."""
    contents = []
    for number in numbers:
        entry = entries.get(number)
        if entry is not None and entry.state and newest.can_follow(entry):
            contents.append(Content(msgspec.json.decode(entry.state), entry.image, entry.facts))
    return contents


def _times(entry: _Entry) -> KeyTimes:
    previous_ms = entry.time_ms if entry.previous_ms is None else entry.previous_ms
    return KeyTimes(entry.time_ms, previous_ms, entry.has_advanced)
