"""Recognises an event that comes again: resent in one input, corrected in another, or given to a later fit."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from riparian.schemas.event import Event
from riparian.schemas.task import Input, Task
from riparian.stream_worker.events.carrying import named_fields
from riparian.stream_worker.events.decoding import content_of, decode, split_labels
from riparian.stream_worker.events.identity import identity_of
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Record


class EventDigests(NamedTuple):
    """Two digests of an event without its labels. Neither depends on a model, a wording, a mask or other events."""

    read: int  # of the fields that the task reads, so it outlasts an edit of other columns
    whole: int  # of all its fields, so it outlasts an edit of the task


class Identified(NamedTuple):
    """A record that holds an event, and what tells that event from others."""

    event: Event
    identity: Hashable  # equal for the records of one event, in any input
    digests: EventDigests
    state_path: str  # of the one field that is the state, or else empty
    fact_fields: dict[str, Any]  # by path
    has_own_id: bool  # its id is not the number of its line, item or frame
    can_repeat: bool  # another record may have its identity


class Arrival(NamedTuple):
    record: Record
    payload: Payload
    identified: Identified | None  # None if the record can't be decoded


def digest_of(value: object) -> int:
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(value, order="sorted")).digest()[:8])


def identify(records: Iterable[Record], task: Task, mapping: Input, sees_frames: bool) -> Iterator[Arrival]:
    """Yields the records of one input, each with its event's identity.

    In one input, two records are one event if they have the same own id and the same fields. Between inputs only the
    fields that the task reads must agree, so a file of corrections may have other columns. There, a task that looks
    back also knows an event without an id by its key and time.
    """
    variants: dict[Hashable, dict[Hashable, int]] = {}
    for record in records:
        payload = Payload(record.value)
        try:
            event, error = decode(record, mapping, sees_frames, payload)
            content = None if error is not None else content_of(record, mapping, payload)
        except Exception:  # Intake meets the same fault, and reports it.
            content = None
        if content is None:
            yield Arrival(record, payload, None)
            continue

        as_sent = identity_of(record, event.id, content, mapping)
        has_own_id = as_sent.is_named or record.source.offset is not None  # An offset stands for one message too.
        state_path = mapping.state if isinstance(mapping.state, str) else ""
        if isinstance(content, dict):
            if mapping.state is None and "state" in content:
                state_path = "state"
            _, content = split_labels(content, mapping)
        fact_fields = named_fields(record, mapping, payload, task.fact_fields) if task.facts else {}
        place_in_stream = (event.key, event.time) if task.looks_back else None
        digests = EventDigests(digest_of([event.state, event.image, fact_fields, place_in_stream]), digest_of(content))

        identity: Hashable = object()
        can_repeat = has_own_id or (task.looks_back and event.time is not None)
        if can_repeat:
            name = (event.id if has_own_id else None, event.key, str(event.time), digests.read)
            own_variants = variants.setdefault(name, {})
            identity = (name, own_variants.setdefault(as_sent.digest if has_own_id else object(), len(own_variants)))
        identified = Identified(event, identity, digests, state_path, fact_fields, has_own_id, can_repeat)
        yield Arrival(record, payload, identified)
