"""From a record's bytes to an event. The outcome depends on those bytes and the task alone."""

import binascii
import codecs
import contextlib
import re
from typing import Any

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.event import Event
from riparian.schemas.limits import MAX_JSON_DEPTH, MAX_NAME_BYTES, MAX_RECORD_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.fields import locate, lookup, remove
from riparian.stream_worker.media.signatures import IMAGE, IMAGE_AS_TEXT
from riparian.stream_worker.plugins import decoded
from riparian.stream_worker.record import Record

TOO_LARGE = f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB"
TEXT_ONLY = "the event is an image, and the model reads only text. Use a vision model, such as SmolVLM."
NO_IMAGE = "the image is no JPEG, PNG or WebP file in base64. A URL or a path is never opened."
_IF_A_FIELD = ' If "image" is an ordinary field, set [input] state.'


def decode(record: Record, mapping: Input, sees_images: bool = True) -> tuple[Event, EventError | None]:
    """The event, or as much of it as could be read (so that its decision still has its id and key) and the error."""
    event = Event(id=record.id)
    try:
        event.key = _name(record.key, "key")
        if record.failure is not None:
            raise EventError(record.failure.code, record.failure.message)
        content = _parse(record.value, mapping)
        if isinstance(content, bytes):
            if not sees_images:
                raise EventError("image_unsupported", TEXT_ONLY)
            event.image = content
        elif isinstance(content, dict):
            _fill(event, content, mapping, sees_images)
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


def is_empty(state: object) -> bool:
    return state is None or (isinstance(state, (str, list, dict)) and not state)


def _parse(value: bytes, mapping: Input) -> Any:
    if mapping.decoder and 0 < len(value) <= MAX_RECORD_BYTES:
        value = decoded(value, mapping)
    if len(value) > MAX_RECORD_BYTES:
        raise EventError("too_large", TOO_LARGE)
    if IMAGE.match(value):
        return value
    try:
        text = value.removeprefix(codecs.BOM_UTF8).decode().strip()
    except UnicodeDecodeError as error:
        raise EventError("invalid_text", f"byte {error.start + 1} of the record is not UTF-8") from None
    if not text:
        raise EventError("empty", "the record is empty")
    if "\0" in text:
        raise EventError("invalid_text", "the record has a NUL byte, so it is binary data or UTF-16")
    if mapping.format == "text":
        return text
    if not text.startswith("{") and mapping.format == "auto" and mapping.state is None:
        return text
    try:
        content = msgspec.json.decode(text)
        too_deep = text.count("[") + text.count("{") > MAX_JSON_DEPTH and is_too_deep(content)
    except msgspec.DecodeError as error:
        advice = "" if text.startswith("{") else ", and the task's [input] expects JSON"
        raise EventError("invalid_json", f"the record is not valid JSON ({error}){advice}") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise EventError("too_deep", f"the record's JSON is more than {MAX_JSON_DEPTH} levels deep")
    if mapping.state is not None and not isinstance(content, dict):
        raise EventError("missing_field", f'the record is no JSON object, so it has no "{mapping.state_paths[0]}"')
    return content


def is_too_deep(content: Any) -> bool:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)


def _fill(event: Event, content: dict[str, Any], mapping: Input, sees_images: bool) -> None:
    event.id = _name(lookup(content, mapping.id) if mapping.id else content.get("id"), "id") or event.id
    event.key = _name(lookup(content, mapping.key) if mapping.key else content.get("key"), "key") or event.key
    time = lookup(content, mapping.time) if mapping.time else content.get("time")
    event.time = None if time == "" else time
    event.labels = _remove_labels(content, mapping) or None
    event.image = _image(content, mapping, sees_images)

    if isinstance(mapping.state, str):
        event.state = _required(content, mapping.state)
    elif mapping.state is not None:
        fields = {path: _required(content, path) for path in mapping.state}
        event.state = None if all(map(is_empty, fields.values())) else fields
    elif "state" in content:
        event.state = content["state"]
    elif event.image is None:
        for path in (mapping.id or "id", mapping.key or "key", mapping.time or "time", mapping.image or "image"):
            remove(content, path)
        event.state = None if all(map(is_empty, content.values())) else content


def _image(content: dict[str, Any], mapping: Input, sees_images: bool) -> bytes | None:
    text = lookup(content, mapping.image) if mapping.image else content.get("image")
    if text is None or text == "":
        return None
    looks_like_one = isinstance(text, str) and IMAGE_AS_TEXT.match(text)
    if mapping.state is not None and mapping.image is None and not (sees_images and looks_like_one):
        return None  # one more of the user's own fields, such as a container's image
    advice = _IF_A_FIELD * (mapping.image is None and not looks_like_one)
    if not sees_images:
        raise EventError("image_unsupported", TEXT_ONLY + advice)
    if isinstance(text, str) and (data := image_of_text(text)):
        return data
    raise EventError("invalid_image", NO_IMAGE + advice)


def image_of_text(text: str) -> bytes | None:
    """From base64 or a data URL."""
    packed = "".join(re.sub(r"\Adata:[^,]*,", "", text).split()).replace("-", "+").replace("_", "/")
    with contextlib.suppress(ValueError):
        if IMAGE.match(data := binascii.a2b_base64(packed + "==")):
            return data
    return None


def _remove_labels(content: dict[str, Any], mapping: Input) -> dict[str, Any]:
    """Labels leave the record before the state is taken from it, so no mapping can show them to the model."""
    mapped = {question: remove(content, path) for question, path in mapping.labels.items()}
    labels = {}
    for name in [name for name in content if name.startswith("labels")]:
        if name in mapping.state_paths or any(path.startswith(f"{name}.") for path in mapping.state_paths):
            continue  # the user's own field of that name, such as a pod's labels
        if name.startswith("labels."):
            labels[name.removeprefix("labels.")] = content.pop(name)
        elif name == "labels" and isinstance(own := content.pop(name), dict):
            labels |= own
    return labels | mapped


def _required(content: dict[str, Any], path: str) -> Any:
    found = locate(content, path)
    if found is None:
        raise EventError("missing_field", f'the record has no "{path}", which the task names under [input] state')
    return found[0][found[1]]


def _name(value: object, part: str) -> str | None:
    """An id or a key. 7, 7.0 and "7" are the same one."""
    if value is None or value == "":
        return None
    if isinstance(value, (dict, list, bool)):
        raise EventError("invalid_field", f"the {part} must be text or a number")
    name = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    if len(name.encode()) > MAX_NAME_BYTES:
        raise EventError("invalid_field", f"the {part} is longer than {MAX_NAME_BYTES} bytes")
    return name
