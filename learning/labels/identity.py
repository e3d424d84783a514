"""Recognises an event that comes again: resent in one input, corrected in another, or given to a later fit."""

import hashlib
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import msgspec

from riparian.learning.labels.flat_fields import flattened, plain_text
from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.decoding import EventDecoder, has_id
from riparian.stream_worker.events.fields import column_name
from riparian.stream_worker.events.labels import split_labels
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import read_ms

_IN_ONE_ORDER = msgspec.json.Encoder(order="sorted")


class EventDigests(NamedTuple):
    """Two digests of an event without its labels. Neither depends on a model, a prompt, a mask or other events."""

    read: int  # It covers the fields that the task reads, so other columns and the file's format don't change it.
    whole: int  # It covers all the fields, so an edit of the task doesn't change it.


class Identified(NamedTuple):
    """An event, and what tells it from others."""

    event: Event
    identity: Hashable  # equal for the records of one event, in any input
    digests: EventDigests
    state_path: str  # the path of the state if that is one field, or else empty
    state_values: dict[str, str]  # by path, before masking
    fact_values: dict[str, str]  # by path
    has_own_id: bool  # its id is not the number of its line, item or frame
    can_repeat: bool  # another record may have its identity


def digest_of(value: object) -> int:
    return int.from_bytes(hashlib.sha256(_IN_ONE_ORDER.encode(value)).digest()[:8])


class EventIdentifier:
    """Gives the events of one input their identities.

    In one input, two records are one event if they have the same own id and the same fields. Between inputs only the
    fields that the task reads must agree, so a file of corrections may have other columns. If the task has a window
    or a history, an event without an id is matched between inputs by its key and time.
    """

    def __init__(self, task: Task, mapping: Input) -> None:
        self._mapping = mapping
        self._decoder = EventDecoder(mapping, named_paths=list(dict.fromkeys(task.fact_fields)))
        self._looks_back = task.looks_back
        self._identities: dict[int, int] = {}  # by a hash of the record as it was sent
        self._counts_by_digest: Counter[int] = Counter()  # counts the events that look equal to the task

    def identify(self, record: Record, event: Event, time_ms: int | None = None) -> Identified:
        """Returns the identity of the event that was decoded from this record. Give `time_ms` if intake has read it."""
        mapping = self._mapping
        decoded = self._decoder.decode([record])
        content = decoded.contents[0]
        has_own_id = record.source.offset is not None  # An offset stands for one message too.
        state_path = mapping.state if isinstance(mapping.state, str) else ""
        if isinstance(content, dict):
            has_own_id = has_own_id or has_id(content, mapping)
            if mapping.state is None and "state" in content:
                state_path = "state"
            _, content = split_labels(content, mapping)
        state_values = flattened(event.state, state_path)
        fact_values = flattened(decoded.named[0]) if decoded.named else {}
        key_and_time = (event.key, self._time_of(event, time_ms))
        state = sorted((column_name(path), value) for path, value in state_values.items())  # as a header is read
        read = digest_of([state, event.image, fact_values, key_and_time if self._looks_back else None])
        digests = EventDigests(read, digest_of(content))

        can_repeat = has_own_id or (self._looks_back and event.time is not None)
        identity: Hashable = object()
        if has_own_id:
            # The items of a batch may have equal contents, and all have the batch's id.
            item = None if record.item is None or has_id(record.item.value, mapping) else record.source.item
            as_sent = hash((event.id, event.key, item, digests.whole))
            if as_sent not in self._identities:
                self._identities[as_sent] = self._new_identity(hash((event.id, key_and_time, read)))
            identity = self._identities[as_sent]
        elif can_repeat:
            identity = self._new_identity(read)
        return Identified(event, identity, digests, state_path, state_values, fact_values, has_own_id, can_repeat)

    def _new_identity(self, digest: int) -> int:
        """Numbers the events that share a digest, so that the second in this input matches the second in another."""
        earlier = self._counts_by_digest.get(digest, 0)
        self._counts_by_digest[digest] = earlier + 1
        return hash((digest, earlier)) if earlier else digest

    def _time_of(self, event: Event, time_ms: int | None) -> int | str | None:
        if event.time is None:
            return None
        try:
            return time_ms or read_ms(event.time, self._mapping)
        except EventError:
            return plain_text(event.time)
