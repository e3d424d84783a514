"""A record is what every transport hands to the pipeline: an event's bytes, and where they came from."""

from collections.abc import Collection, Sequence
from time import perf_counter
from typing import Any

import msgspec

from riparian.schemas.decision import Failure, FrameFacts, Source
from riparian.schemas.errors import EventError
from riparian.stream_worker.events.fields import Steps, narrowed
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.python_values import value_bytes


class Item(msgspec.Struct):
    """The position of one event in a record that holds a list of events."""

    value: Any
    whole: Any  # the record's JSON
    steps: Steps
    enclosing: tuple[Any, ...]  # the objects around it, innermost first
    size: int = 0  # its share of the record's bytes
    # It maps a path to a value that is too large to carry. A record's items share it.
    too_large: dict[str, Any] | None = None


class Record(msgspec.Struct, kw_only=True):
    """An event's bytes, and what its transport knows: `id`, `key` and `time_ms` apply where the bytes name none."""

    value: bytes
    source: Source
    id: str
    key: str | None = None
    binary_key: bytes | None = None  # a Kafka key that isn't printable text, of which `key` is the escaped form
    time_ms: int | None = None
    failure: Failure | None = None  # set when the transport couldn't even read it
    resume_after: int | None = None  # the last line that needn't be read again after this record, if not `source.line`
    frame: FrameFacts | None = None  # its position in a video or a folder
    created_ms: int | None = None  # by the producer's clock
    headers: Sequence[tuple[str, bytes | None]] = ()
    item: Item | None = None  # set if the event is one of several in `value`
    is_row: bool = False  # it is from a table, whose other rows have the same fields
    has_day_numbers: bool = False  # its table's times may be a spreadsheet's days
    routed_by: Collection[str] = ()  # the fields that the routes of its topic read
    has_accepted_fields: bool = False  # it is replayed, and wasn't refused for unread fields when it was recorded
    is_partitioned: bool = False  # its topic has several partitions, and its `key` chose one
    is_resent: bool = False  # it is a dead letter that was sent again, and so gets answers even if it was counted
    is_context: bool = False  # it only fills the windows of later events, and no decision is published for it
    payload: Payload | None = None  # set while routes and several tasks read `value`, so that it is parsed once
    deadline_ms: float | None = None  # by the wall clock; past it, the event is skipped
    received: float = msgspec.field(default_factory=perf_counter)

    @property
    def size(self) -> int:
        """The bytes that it holds. The items of one record share them."""
        return len(self.value) if self.item is None else self.item.size

    def own_value(self) -> bytes:
        """Returns bytes that give this event and no other: for an item, its record without the other items."""
        if self.item is None:
            return self.value
        return msgspec.json.encode(narrowed(self.item.whole, self.item.steps, self.item.value))

    @property
    def position(self) -> tuple[int, int]:
        """Its offset and its item, which order the events of a Kafka partition."""
        return self.source.offset or 0, self.source.item or 0

    @property
    def location(self) -> str:
        """Says where the record was, for messages. An HTTP call has no location."""
        if self.frame is not None and self.frame.file:
            return f"{self.source} ({self.frame.file})"
        return str(self.source)

    def with_location(self, failure: Failure) -> Failure:
        location = self.location
        return Failure(failure.code, f"{location}: {failure.message}") if location else failure

    def message_key(self, event_key: str | None) -> bytes | None:
        """Returns the Kafka key for this record's event. A binary key can't be made from text, so it is kept."""
        if self.binary_key is not None:
            return self.binary_key
        return None if event_key is None else event_key.encode()


def frame_record(number: int, facts: FrameFacts, content: bytes | Failure) -> Record:
    """Returns the record of a video's or a folder's frame, from its image file or from why there is none."""
    record = Record(value=b"", source=Source(frame=number), id=str(number), time_ms=video_time_ms(facts), frame=facts)
    if isinstance(content, Failure):
        record.failure = content
    else:
        record.value = content
    return record


def video_time_ms(facts: FrameFacts | None) -> int | None:
    return None if facts is None or facts.seconds is None else round(1000 * facts.seconds)


def record_of_value(event: object, item: int) -> Record:
    """Returns the record of a value that Python code hands over."""
    record = Record(value=b"", source=Source(item=item), id=str(item))
    try:
        record.value = value_bytes(event)
    except EventError as error:
        record.failure = Failure(error.code, error.message)
    return record
