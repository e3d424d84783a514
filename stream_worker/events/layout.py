"""Finds an event's parts among a record's fields."""

from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any, TypeAlias

from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.schemas.input import fallbacks
from riparian.schemas.task import Input
from riparian.stream_worker.events.connect import is_envelope
from riparian.stream_worker.events.encoded_values import plain_state
from riparian.stream_worker.events.fields import is_empty, lookup, own_name, shown_name, steps_to, value_at, without
from riparian.stream_worker.events.image_field import image_in_field
from riparian.stream_worker.events.json_text import as_object
from riparian.stream_worker.events.labels import label_fields, split_labels
from riparian.stream_worker.events.names import joined_key, name_of

_Fields: TypeAlias = dict[str, Any]
_Getter: TypeAlias = Callable[[_Fields], Any]

_NO_NAMES = frozenset([dict, list, bool])  # A field that only happens to be called "id" or "key" may hold these.


class Layout:
    """Where the parts of an event are, in every record that has the same names of fields.

    The names settle most of that, so it is worked out once. Only a path with a dot or with fallbacks depends on the
    values, and is followed anew in each record. A getter is None if such records can't have that part.
    """

    def __init__(self, names: Iterable[str], mapping: Input, sees_images: bool) -> None:
        self._mapping = mapping
        self._sees_images = sees_images
        shape: _Fields = dict.fromkeys(names)
        self._id = _getter(shape, mapping.id, "id")
        self._expects_id = mapping.id is not None
        self._key = _key_getter(shape, mapping)
        self._expects_key = mapping.key is not None or mapping.state is None
        self._time = _time_getter(shape, mapping)
        self._label_fields = label_fields(shape, mapping)
        self._has_labels = bool(mapping.labels or self._label_fields)

        _, unlabelled = split_labels(shape, mapping)
        self._image = _getter(unlabelled, mapping.image, "image")
        self._is_whole_record = mapping.state is None and "state" not in unlabelled
        self._state = _state_getter(unlabelled, mapping)

    def fill(self, event: Event, content: _Fields) -> _Fields:
        """Sets the event's parts, and returns the fields without its labels.

        If it raises EventError, the event keeps the parts that were read by then.
        """
        if self._id is not None:
            value = self._id(content)
            if self._expects_id or type(value) not in _NO_NAMES:
                event.id = name_of(value, "id") or event.id
        if self._key is not None:
            value = self._key(content)
            if self._expects_key or type(value) not in _NO_NAMES:
                event.key = name_of(value, "key") or event.key
        if self._time is not None and (time := self._time(content)) != "":
            event.time = time
        if self._has_labels:
            labels, content = split_labels(content, self._mapping, self._label_fields)
            event.labels = labels or None
        if self._image is not None:
            event.image = image_in_field(self._image(content), self._mapping, self._sees_images)
            if event.image is not None and self._is_whole_record:
                return content  # The other fields only describe the image.
        event.state = self._state(content)
        return content


def _may_have(shape: _Fields, path: str) -> bool:
    return "." in path or "|" in path or own_name(shape, path) is not None


def _getter(shape: _Fields, path: str | None, default_name: str) -> _Getter | None:
    if path is None:
        return itemgetter(default_name) if default_name in shape else None
    if (name := own_name(shape, path)) is not None:
        return itemgetter(name)
    return (lambda content: lookup(content, path)) if _may_have(shape, path) else None


def _key_getter(shape: _Fields, mapping: Input) -> _Getter | None:
    paths = mapping.key
    if isinstance(paths, list):
        return lambda content: joined_key([lookup(content, path) for path in paths])
    return _getter(shape, paths, "key")


def _time_getter(shape: _Fields, mapping: Input) -> _Getter | None:
    path = mapping.time
    if path is not None and "|" in path:
        return lambda content: _known_time(content, path)
    return _getter(shape, path, "time")


def _known_time(content: _Fields, path: str) -> Any:
    """Returns the time at a path with fallbacks. Among those, 0 means unknown, as it does in OpenTelemetry."""
    time = lookup(content, path)
    if time not in (0, "0"):
        return time
    times = (lookup(content, fallback) for fallback in fallbacks(path))
    return next((time for time in times if time not in (0, "0") and not is_empty(time)), None)


def _state_getter(shape: _Fields, mapping: Input) -> _Getter:
    state = mapping.state
    if isinstance(state, str):
        if (name := own_name(shape, state)) is not None:
            return lambda content: value if type(value := content[name]) is str else plain_state(value, name)
        return lambda content: None if _is_left_out(content, state, mapping) else _required(content, state)
    if state is not None:
        names = [(path, own_name(shape, path)) for path in state]
        return lambda content: _state_fields(content, names, mapping)
    if "state" in shape:
        return itemgetter("state")
    parts = (mapping.id or "id", *(mapping.key_paths or ["key"]), mapping.time or "time", mapping.image or "image")
    paths = [path for path in parts if _may_have(shape, path)]
    return lambda content: _whole_state(content, paths, mapping)


def _state_fields(content: _Fields, names: list[tuple[str, str | None]], mapping: Input) -> _Fields | None:
    """Returns a state of several fields. `names` has each path, and its name if it is one of the record's own."""
    fields = {}
    for path, name in names:
        if name is not None:
            value = content[name]
            fields[path] = value if type(value) is str else plain_state(value, name)
        elif not _is_left_out(content, path, mapping):
            fields[shown_name(path, content)] = _required(content, path)
    if not fields:
        paths = ", ".join(f'"{path}"' for path in mapping.state_paths)
        raise EventError("missing_field", f"the record has none of {paths}, which the task names under [input] state")
    return _unless_empty(fields)


def _whole_state(content: _Fields, other_parts: list[str], mapping: Input) -> Any:
    """Returns the state for a task that names none, which is the record without the event's other parts."""
    for path in other_parts:
        content = without(content, path)
    if not is_envelope(content):
        return _unless_empty(content)
    payload = as_object(content["payload"])  # The task's other paths begin at Kafka Connect's envelope.
    return _unless_empty(split_labels(payload, mapping)[1]) if isinstance(payload, dict) else payload


def _unless_empty(fields: _Fields) -> _Fields | None:
    for value in fields.values():
        if not is_empty(value):
            return fields
    return None


def _is_left_out(content: _Fields, path: str, mapping: Input) -> bool:
    """Returns whether a path of the state is both missing and optional."""
    if not mapping.optional or not any(one in mapping.optional for one in (path, *fallbacks(path))):
        return False
    return steps_to(content, path) is None


def _required(content: _Fields, path: str) -> Any:
    steps = steps_to(content, path)
    if steps is None:
        raise EventError("missing_field", f'the record has no "{path}", which the task names under [input] state')
    value = value_at(content, steps)
    return value if isinstance(value, str) else plain_state(value, steps[-1])
