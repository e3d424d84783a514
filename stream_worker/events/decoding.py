"""Turns records into events, by the task's [input]. The result depends on the bytes and the task alone."""

from collections.abc import Sequence
from typing import Any

import msgspec

from riparian.engine.scoring.prompt import TEXT_ONLY
from riparian.schemas.errors import ErrorCode, EventError
from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.events.content import ContentReader, Contents, row_failure
from riparian.stream_worker.events.fields import fields_at, is_empty, lookup
from riparian.stream_worker.events.layout import Layout
from riparian.stream_worker.events.names import can_be_name, name_of, opened_key
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.events.times import EventTime, read_time

# These limits keep a decoder's layouts to about ten megabytes, whatever names its records have.
_MOST_LAYOUTS = 256
_MOST_NAMES = 256
_MOST_NAME_CHARACTERS = 8192
_MOST_SHARED_DECODERS = 32


class Decoded(msgspec.Struct):
    """A batch of events as parallel lists, with one row for each record. Failures are kept by their row."""

    events: list[Event]  # A failed row has enough of its event for its decision to have an id and a key.
    contents: list[Any]  # what each event was taken from, or None if that can't be read; not to be changed
    unlabelled: dict[int, Any]  # the same without its labels, for each event that has some
    times: list[EventTime | None]  # the event's own time, or else its record's
    named: list[dict[str, Any]]  # the fields at the named paths, unmasked; an empty list if there are no paths
    failures: dict[int, EventError]
    time_failures: dict[int, EventError]  # They count only for a task that needs the time.


class EventDecoder:
    """Reads batches of records by one [input]. Raises RiparianError if that names a plugin that can't be built.

    `named_paths` are the fields that the task names outside [input], such as those of its facts.
    """

    def __init__(self, mapping: Input, sees_images: bool = True, named_paths: Sequence[str] = ()) -> None:
        self.reader = ContentReader(mapping)
        self._mapping = mapping
        self._sees_images = sees_images
        self._named_paths = tuple(named_paths)
        self._reads_envelope = mapping.reads_envelope
        self._needs_fields = mapping.state is not None and mapping.format != "text"
        self._takes_text_as_field = self._needs_fields and mapping.state_paths == ["state"]
        self._layouts: dict[tuple[str, ...], Layout] = {}

    def decode(self, records: Sequence[Record]) -> Decoded:
        """Decodes a batch, in which a bad record fails alone."""
        contents = self.reader.read(records)
        batch = self._events(records, contents)
        if self._named_paths:
            self._add_named_fields(batch, records, contents)
        self._add_times(batch, records)
        return batch

    def _events(self, records: Sequence[Record], contents: Contents) -> Decoded:
        """Returns the events in these records' contents, as yet without their times and named fields."""
        values = contents.values
        batch = Decoded([], values, {}, [None] * len(records), [], {}, {})
        events, failures = batch.events, batch.failures
        for row, record in enumerate(records):
            content = values[row]
            event = Event(id=record.id)
            try:
                if record.key is not None:
                    event.key = name_of(record.key if self._reads_envelope else opened_key(record.key), "key")
                if record.failure is not None:
                    raise EventError(record.failure.code, record.failure.message)
                if type(content) is dict:
                    names = tuple(content)
                    unlabelled = (self._layouts.get(names) or self._layout(names)).fill(event, content)
                    if event.labels is not None:
                        batch.unlabelled[row] = unlabelled
                elif type(content) is str and not self._needs_fields:
                    event.state = content
                elif row in contents.failures:
                    raise row_failure(contents.failures[row])
                else:
                    self._fill_without_fields(event, content)
                state = event.state
                if type(state) is str:
                    event.state = state = state.strip()
                if not state and is_empty(state):
                    if event.image is None:
                        raise EventError("empty", "the event's state is empty")
                    event.state = None
            except Exception as error:
                failures[row] = row_failure(error)
                if failures[row].code == "engine_failure":
                    event = Event(id=record.id)
            events.append(event)
        return batch

    def _layout(self, names: tuple[str, ...]) -> Layout:
        if (layout := self._layouts.get(names)) is None:
            layout = Layout(names, self._mapping, self._sees_images)
            if len(names) <= _MOST_NAMES and sum(map(len, names)) <= _MOST_NAME_CHARACTERS:
                if len(self._layouts) >= _MOST_LAYOUTS:
                    self._layouts.clear()
                self._layouts[names] = layout
        return layout

    def _fill_without_fields(self, event: Event, content: Any) -> None:
        if isinstance(content, bytes):
            if not self._sees_images:
                raise EventError("image_unsupported", TEXT_ONLY)
            event.image = content
        elif isinstance(content, str) and self._takes_text_as_field:
            self._layout(("state",)).fill(event, {"state": content})
        elif self._needs_fields:
            path = self._mapping.state_paths[0]
            raise EventError("missing_field", f'the record is no JSON object, so it has no "{path}"')
        else:
            event.state = content

    def _add_named_fields(self, batch: Decoded, records: Sequence[Record], contents: Contents) -> None:
        for row, content in enumerate(contents.values):
            fields = {}
            if type(content) is dict and records[row].failure is None:
                try:
                    fields = fields_at(self._named_paths, content, contents.enclosing.get(row, ()))
                except Exception as error:
                    batch.failures[row] = row_failure(error)
            batch.named.append(fields)

    def _add_times(self, batch: Decoded, records: Sequence[Record]) -> None:
        for row, event in enumerate(batch.events):
            if event.time is not None:
                try:
                    batch.times[row] = read_time(event.time, self._mapping)
                except EventError as error:
                    batch.time_failures[row] = row_failure(error)
                except Exception as error:
                    batch.failures[row] = row_failure(error)
            elif (time_ms := records[row].time_ms) is not None:
                batch.times[row] = EventTime(time_ms)


# The key has the mapping's id, since a mapping can't be hashed. Its decoder keeps it alive, so the id isn't reused.
_shared_decoders: dict[tuple[int, bool], EventDecoder] = {}


def shared_decoder(mapping: Input, sees_images: bool = True) -> EventDecoder:
    """Returns a decoder for callers that have one record at a time, and keep no decoder of their own."""
    key = (id(mapping), sees_images)
    if (decoder := _shared_decoders.get(key)) is None:
        if len(_shared_decoders) >= _MOST_SHARED_DECODERS:
            _shared_decoders.clear()
        decoder = _shared_decoders[key] = EventDecoder(mapping, sees_images)
    return decoder


def decode(record: Record, mapping: Input, sees_images: bool = True) -> tuple[Event, EventError | None]:
    """Returns one record's event, and its failure if it has one. The event's time stays as it is written."""
    decoded = shared_decoder(mapping, sees_images).decode([record])
    return decoded.events[0], decoded.failures.get(0)


def content_of(record: Record, mapping: Input) -> Any:
    """Returns the image, the text or the fields from which one record's event is taken."""
    contents = shared_decoder(mapping).reader.read([record])
    if contents.failures:
        raise contents.failures.pop(0)
    return contents.values[0]


def is_skipped(code: ErrorCode, mapping: Input) -> bool:
    """Returns whether the task passes over a record that was refused with this code, so that it is no error."""
    return code == "empty" and mapping.skip_empty


def has_id(fields: Any, mapping: Input) -> bool:
    """Returns whether these fields give an event its id."""
    return isinstance(fields, dict) and can_be_name(lookup(fields, mapping.id or "id"))
