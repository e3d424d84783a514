"""Finds an event's parts in a record, by the task's [input]. The result depends on the bytes and the task alone."""

import binascii
import contextlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from riparian.engine.scoring.prompt import TEXT_ONLY
from riparian.schemas.errors import ErrorCode, EventError
from riparian.schemas.event import Event
from riparian.schemas.input import fallbacks, with_fallbacks
from riparian.schemas.patterns import compiled
from riparian.schemas.task import Input
from riparian.stream_worker.events.connect import is_envelope
from riparian.stream_worker.events.encoded_values import plain_state, with_journal_texts
from riparian.stream_worker.events.fields import is_empty, lookup, shown_name, steps_to, value_at, without
from riparian.stream_worker.events.json_text import as_object
from riparian.stream_worker.events.names import can_be_name, joined_key, name_of, opened_key
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Item, Record
from riparian.stream_worker.events.signatures import IMAGE, IMAGE_AS_TEXT
from riparian.stream_worker.events.times import EventTime, read_time

NO_IMAGE = "the image is no JPEG, PNG or WebP file in base64. A URL or a path is never opened."
_IF_A_FIELD = ' If "image" is an ordinary field, set [input] state.'


class Decoded(msgspec.Struct):
    """A batch of events as parallel lists, with one row for each record. Failures are kept by their row."""

    events: list[Event]
    contents: list[Any]
    times: list[EventTime | None]
    named: list[dict[str, Any]]
    failures: dict[int, EventError]
    time_failures: dict[int, EventError]


class Decoder:
    def __init__(self, mapping: Input, sees_images: bool = True, named_paths: Sequence[str] = ()) -> None:
        self._mapping = mapping
        self._sees_images = sees_images
        self._named_paths = named_paths

    def decode(self, records: Sequence[Record]) -> Decoded:
        batch = Decoded([], [], [], [], {}, {})
        for row, record in enumerate(records):
            payload = Payload(record.value)
            event, content, time, named = Event(id=record.id), None, None, {}
            try:
                event, error = decode(record, self._mapping, self._sees_images, payload)
                if error is not None:
                    batch.failures[row] = error
                with contextlib.suppress(EventError):
                    content = content_of(record, self._mapping, payload)
                named = _named_fields(record, self._mapping, payload, self._named_paths)
                if event.time is not None:
                    time = read_time(event.time, self._mapping)
                elif record.time_ms is not None:
                    time = EventTime(record.time_ms)
            except EventError as time_error:
                batch.time_failures[row] = time_error
            except Exception as fault:
                batch.failures[row] = EventError(
                    "engine_failure", f"reading the event failed with {type(fault).__name__}"
                )
            batch.events.append(event)
            batch.contents.append(content)
            batch.times.append(time)
            if self._named_paths:
                batch.named.append(named)
        return batch


def _named_fields(record: Record, mapping: Input, payload: Payload, paths: Sequence[str]) -> dict[str, Any]:
    """Returns those of the fields that the record has, unmasked.

    A path is read from the event, then from its field "state", and then from the objects around it.
    """
    try:
        content = None if record.failure is not None else content_of(record, mapping, payload)
    except EventError:
        return {}
    if not isinstance(content, dict):
        return {}
    around = payload.envelope_parts() if record.item is None else record.item.enclosing
    holders = (content, content.get("state"), *around)
    fields = {}
    for path in paths:
        for holder in holders:
            if (steps := steps_to(holder, path)) is not None:
                fields[path] = value_at(holder, steps)
                break
    return fields


def decode(
    record: Record, mapping: Input, sees_images: bool = True, payload: Payload | None = None
) -> tuple[Event, EventError | None]:
    """Returns the event and no error, or else an error and enough of the event for its decision to have an id and key.

    `payload` is the record's payload, if the caller has already built it.
    """
    event = Event(id=record.id)
    try:
        event.key = _message_key(record.key, mapping)
        if record.failure is not None:
            raise EventError(record.failure.code, record.failure.message)
        content = content_of(record, mapping, payload)
        if isinstance(content, bytes):
            if not sees_images:
                raise EventError("image_unsupported", TEXT_ONLY)
            event.image = content
        elif isinstance(content, str) and mapping.state_paths == ["state"] and mapping.format != "text":
            _fill(event, {"state": content}, mapping, sees_images)
        elif isinstance(content, dict):
            _fill(event, content, mapping, sees_images)
        elif mapping.state is not None and mapping.format != "text":
            raise EventError("missing_field", f'the record is no JSON object, so it has no "{mapping.state_paths[0]}"')
        else:
            event.state = content
        if isinstance(event.state, str):
            event.state = event.state.strip()
        if is_empty(event.state):
            if event.image is None:
                raise EventError("empty", "the event's state is empty")
            event.state = None
    except EventError as error:
        return event, error
    return event, None


def content_of(record: Record, mapping: Input, payload: Payload | None) -> Any:
    """Returns the image, the text or the fields from which a record's event is taken."""
    if record.item is not None:
        return _item_fields(record.item, mapping)
    content = (payload or Payload(record.value)).content(mapping)
    if mapping.pattern is not None and isinstance(content, str):
        return _pattern_fields(content, mapping.pattern)
    return with_journal_texts(content) if isinstance(content, dict) else content


def _message_key(key: str | None, mapping: Input) -> str | None:
    opened = opened_key(key)
    return name_of(key if opened != key and mapping.reads_envelope else opened, "key")


def _item_fields(item: Item, mapping: Input) -> dict[str, Any]:
    """Returns an item's own fields, with those that the task names and that only the objects around it have."""
    value = item.value if mapping.state_paths in ([], ["state"]) else as_object(item.value)
    if not isinstance(value, dict) and mapping.state_paths not in ([], ["state"]):
        raise EventError("missing_field", f'the item is no JSON object, so it has no "{mapping.state_paths[0]}"')
    fields = dict(with_journal_texts(value)) if isinstance(value, dict) else {"state": value}
    # An "id" around the items is the batch's, so it counts only if the task names it.
    paths = [*mapping.state_paths, *(mapping.key_paths or ["key"]), mapping.time or "time", mapping.id, mapping.image]
    for path in with_fallbacks(*paths, *mapping.labels.values()):
        if steps_to(fields, path) is None:
            for outer in item.enclosing:
                if (steps := steps_to(outer, path)) is not None:
                    fields[path] = value_at(outer, steps)
                    break
    return fields


def _pattern_fields(text: str, pattern: str) -> dict[str, Any]:
    # The flag lets a dot match line breaks. Otherwise ".*" would silently leave out a stack trace.
    match = compiled(f"(?s){pattern}").search(text.encode())
    if match is None:
        raise EventError("no_match", "the text doesn't match the task's [input] pattern")
    groups = match.groupdict().items()
    return {name.decode(): value.decode(errors="replace") for name, value in groups if value is not None}


def is_skipped(code: ErrorCode, mapping: Input) -> bool:
    """Returns whether the task passes over a record that was refused with this code, so that it is no error."""
    return code == "empty" and mapping.skip_empty


def _fill(event: Event, content: dict[str, Any], mapping: Input, sees_images: bool) -> None:
    event.id = _id(content, mapping) or event.id
    event.key = _key(content, mapping) or event.key
    event.time = _time(content, mapping)
    labels, content = split_labels(content, mapping)
    event.labels = labels or None
    event.image = _image(content, mapping, sees_images)

    if isinstance(mapping.state, str):
        event.state = None if _is_left_out(content, mapping.state, mapping) else _required(content, mapping.state)
    elif mapping.state is not None:
        fields = _state_fields(content, mapping.state, mapping)
        event.state = None if all(map(is_empty, fields.values())) else fields
    elif "state" in content:
        event.state = content["state"]
    elif event.image is None:
        key_paths = mapping.key_paths or ["key"]
        for path in (mapping.id or "id", *key_paths, mapping.time or "time", mapping.image or "image"):
            content = without(content, path)
        state = _state_in_envelope(content, mapping) if is_envelope(content) else content
        event.state = None if isinstance(state, dict) and all(map(is_empty, state.values())) else state


def _state_in_envelope(envelope: dict[str, Any], mapping: Input) -> Any:
    """Returns the state for a task that names no state, and whose other paths begin at Kafka Connect's envelope."""
    payload = as_object(envelope["payload"])
    return split_labels(payload, mapping)[1] if isinstance(payload, dict) else payload


def _is_left_out(content: dict[str, Any], path: str, mapping: Input) -> bool:
    """Returns whether a path of the state is both missing and optional."""
    if not mapping.optional or not any(one in mapping.optional for one in (path, *fallbacks(path))):
        return False
    return steps_to(content, path) is None


def _state_fields(content: dict[str, Any], paths: list[str], mapping: Input) -> dict[str, Any]:
    present = [path for path in paths if not _is_left_out(content, path, mapping)]
    if not present:
        names = ", ".join(f'"{path}"' for path in paths)
        raise EventError("missing_field", f"the record has none of {names}, which the task names under [input] state")
    return {shown_name(path, content): _required(content, path) for path in present}


def _id(content: dict[str, Any], mapping: Input) -> str | None:
    value = _part(content, mapping.id, "id")
    # A field that only happens to be called "id" may hold anything.
    return name_of(value, "id") if mapping.id is not None or can_be_name(value) else None


def has_id(fields: Any, mapping: Input) -> bool:
    """Returns whether these fields give an event its id."""
    return isinstance(fields, dict) and can_be_name(lookup(fields, mapping.id or "id"))


def _key(content: dict[str, Any], mapping: Input) -> str | None:
    if isinstance(mapping.key, list):
        return joined_key(lookup(content, path) for path in mapping.key)
    value = _part(content, mapping.key, "key")
    is_expected = mapping.key is not None or mapping.state is None
    return name_of(value, "key") if is_expected or can_be_name(value) else None


def _time(content: dict[str, Any], mapping: Input) -> Any:
    """Returns the event's time as it is written. Among fallbacks, 0 means unknown, as it does in OpenTelemetry."""
    time = _part(content, mapping.time, "time")
    if mapping.time is not None and "|" in mapping.time and time in (0, "0"):
        times = (lookup(content, path) for path in fallbacks(mapping.time))
        return next((time for time in times if time not in (0, "0") and not is_empty(time)), None)
    return None if time == "" else time


def _part(content: dict[str, Any], path: str | None, default_name: str) -> Any:
    return content.get(default_name) if path is None else lookup(content, path)


def _image(content: dict[str, Any], mapping: Input, sees_images: bool) -> bytes | None:
    text = _part(content, mapping.image, "image")
    if text is None or text == "":
        return None
    looks_like_one = isinstance(text, str) and IMAGE_AS_TEXT.match(text)
    if mapping.state is not None and mapping.image is None and not (sees_images and looks_like_one):
        return None  # The field is ordinary data, such as the name of a container's image.
    advice = _IF_A_FIELD if mapping.image is None and not looks_like_one else ""
    if not sees_images:
        raise EventError("image_unsupported", TEXT_ONLY + advice)
    if isinstance(text, str) and (data := image_of_text(text)):
        return data
    raise EventError("invalid_image", NO_IMAGE + advice)


def image_of_text(text: str) -> bytes | None:
    """Returns the image file in a base64 text or a data URL, or None if it holds none."""
    packed = "".join(re.sub(r"\Adata:[^,]*,", "", text).split()).replace("-", "+").replace("_", "/")
    with contextlib.suppress(ValueError):
        if IMAGE.match(data := binascii.a2b_base64(packed + "==")):
            return data
    return None


def split_labels(content: dict[str, Any], mapping: Input) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a record's labels, and the rest. The state is taken from the rest, so the model never sees a label."""
    if not mapping.labels and not label_fields(content, mapping):
        return {}, content
    mapped = {}
    for question, path in mapping.labels.items():
        mapped[question] = lookup(content, path)
        content = without(content, path)
    labels = {}
    names = label_fields(content, mapping)
    for name in names:
        if name != "labels":
            labels[name.removeprefix("labels.")] = content[name]
        elif isinstance(content[name], dict):
            labels |= content[name]
    if names:
        hidden = set(names)
        content = {name: value for name, value in content.items() if name not in hidden}
    return labels | mapped, content


def label_fields(content: dict[str, Any], mapping: Input) -> list[str]:
    """Returns the names "labels" and "labels.QUESTION" that a record has, unless the task reads them as its state."""
    names = [name for name in content if name == "labels" or name.startswith("labels.")]
    return [
        name
        for name in names
        if not any(f"{path}.".startswith(f"{name}.") for path in with_fallbacks(*mapping.state_paths))
    ]


def _required(content: dict[str, Any], path: str) -> Any:
    steps = steps_to(content, path)
    if steps is None:
        raise EventError("missing_field", f'the record has no "{path}", which the task names under [input] state')
    value = value_at(content, steps)
    return value if isinstance(value, str) else plain_state(value, steps[-1])
