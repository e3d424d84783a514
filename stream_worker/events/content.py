"""Reads a record's content: the image, the text or the fields from which its event is taken."""

from collections.abc import Sequence
from typing import Any

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.input import with_fallbacks
from riparian.schemas.limits import MAX_JSON_DEPTH
from riparian.schemas.patterns import compiled
from riparian.schemas.task import Input
from riparian.stream_worker.events.connect import is_envelope, line_in_envelope, opened_envelope
from riparian.stream_worker.events.container import cri_fields
from riparian.stream_worker.events.encoded_values import with_journal_texts
from riparian.stream_worker.events.fields import steps_to, value_at
from riparian.stream_worker.events.json_text import as_object, is_too_deep
from riparian.stream_worker.events.payload import TOO_DEEP, Payload, json_of, text_or_image
from riparian.stream_worker.events.plugins import decoder_of
from riparian.stream_worker.events.record import Item, Record

_LONGEST_SHALLOW_JSON = 2 * MAX_JSON_DEPTH  # Each level takes two brackets.


class Contents(msgspec.Struct):
    """The contents of a batch of records, which the caller must not change."""

    values: list[Any]  # one for each record, and None if it can't be read
    enclosing: dict[int, tuple[Any, ...]]  # by row: the objects around an item, or the parts of an envelope
    failures: dict[int, EventError]  # by row


class ContentReader:
    """Reads records by one [input]. Raises RiparianError if that names a decoder plugin that can't be built."""

    def __init__(self, mapping: Input) -> None:
        self._mapping = mapping
        self._has_plugin = decoder_of(mapping) is not None
        self._pattern = mapping.pattern
        self._reads_text = mapping.reads_text
        self._reads_envelope = mapping.reads_envelope
        self._is_container = mapping.format == "container"
        self._expects_json = mapping.format != "auto" or mapping.state is not None or mapping.each is not None
        self._items_need_fields = mapping.state_paths not in ([], ["state"])
        # An "id" around the items is the batch's, so it counts only if the task names it.
        paths = [*mapping.state_paths, *(mapping.key_paths or ["key"]), mapping.time or "time", mapping.id]
        self._inherited_paths = with_fallbacks(*paths, mapping.image, *mapping.labels.values())

    def read(self, records: Sequence[Record]) -> Contents:
        values = []
        enclosing = {}
        failures = {}
        for row, record in enumerate(records):
            content: Any
            try:
                if record.item is not None:
                    enclosing[row] = record.item.enclosing
                    content = self._item_fields(record.item)
                else:
                    content = self._parse(record.value, record.payload)
                    if type(content) is dict:
                        if "schema" in content and is_envelope(content):
                            content, enclosing[row] = self._open(content)
                        if type(content) is dict:
                            content = with_journal_texts(content)
            except Exception as error:
                content = None
                failures[row] = row_failure(error)
            values.append(content)
        return Contents(values, enclosing, failures)

    def whole(self, record: Record) -> Any:
        """Returns the JSON value in which [input] each looks for items."""
        content = self._parse(record.value, record.payload)
        return self._open(content)[0] if is_envelope(content) else content

    def _parse(self, value: bytes, payload: Payload | None) -> Any:
        """Returns the bytes of an image, the text, its fields, or the JSON value."""
        if payload is None and not self._has_plugin:
            text = text_or_image(value)
        else:
            text = (payload or Payload(value)).text(self._mapping)
        if isinstance(text, bytes):
            return text
        if self._reads_text:
            return text if self._pattern is None else _pattern_fields(line_in_envelope(text), self._pattern)
        first = text[0]
        if first != "{":
            if self._is_container:
                return cri_fields(text)
            if first != '"' and not self._expects_json:
                return text
        try:
            content = json_of(text) if payload is None else payload.json(text)
        except EventError as error:
            if error.code != "invalid_json" or first == "{":
                raise
            if self._expects_json:
                raise EventError(error.code, f"{error.message}, and the task's [input] expects JSON") from None
            return text  # The text is no JSON string, and only begins with a quote.
        may_be_deep = len(text) > _LONGEST_SHALLOW_JSON and text.count("[") + text.count("{") > MAX_JSON_DEPTH
        if may_be_deep and is_too_deep(content):
            raise EventError("too_deep", TOO_DEEP)
        return content

    def _open(self, envelope: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
        """Returns the part of Kafka Connect's envelope at which the task's paths begin, and then both parts."""
        payload, envelope = opened_envelope(envelope)
        if payload is None:
            raise EventError("empty", "the record's payload is null")
        return envelope if self._reads_envelope else payload, (payload, envelope)

    def _item_fields(self, item: Item) -> dict[str, Any]:
        """Returns an item's own fields, with those that the task names and that only the objects around it have."""
        value = as_object(item.value) if self._items_need_fields else item.value
        if self._items_need_fields and not isinstance(value, dict):
            path = self._mapping.state_paths[0]
            raise EventError("missing_field", f'the item is no JSON object, so it has no "{path}"')
        fields = dict(with_journal_texts(value)) if isinstance(value, dict) else {"state": value}
        for path in self._inherited_paths:
            if steps_to(fields, path) is None:
                for outer in item.enclosing:
                    if (steps := steps_to(outer, path)) is not None:
                        fields[path] = value_at(outer, steps)
                        break
        return fields


def row_failure(error: Exception) -> EventError:
    """Returns a row's failure without a traceback, which would keep the whole batch in memory.

    An unexpected error fails only its row too. It would come again at every try, and so stall the stream.
    """
    if isinstance(error, EventError):
        return EventError(error.code, error.message)
    return EventError("engine_failure", f"reading the event failed with {type(error).__name__}")


def _pattern_fields(text: str, pattern: str) -> dict[str, Any]:
    # The flag lets a dot match line breaks. Otherwise ".*" would silently leave out a stack trace.
    match = compiled(f"(?s){pattern}").search(text.encode())
    if match is None:
        raise EventError("no_match", "the text doesn't match the task's [input] pattern")
    groups = match.groupdict().items()
    return {name.decode(): value.decode(errors="replace") for name, value in groups if value is not None}
