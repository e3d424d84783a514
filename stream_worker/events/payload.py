"""Turns a record's bytes into text, JSON or an image. Routes and tasks both read records through this."""

import codecs
import re
from collections.abc import Hashable
from typing import Any

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.limits import MAX_JSON_DEPTH, MAX_RECORD_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.events.connect import is_envelope, opened_envelope
from riparian.stream_worker.events.json_text import is_too_deep, parse_json
from riparian.stream_worker.events.plugins import decoded, decoder_of
from riparian.stream_worker.events.signatures import IMAGE

TOO_LARGE = f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB"
TOO_DEEP = f"the record's JSON is more than {MAX_JSON_DEPTH} levels deep"

# A schema registry's serializer puts a zero byte and the schema's id before the JSON.
REGISTRY_FRAME = re.compile(rb'\0....(?=\{\s*["}]|\[\s*[{"]|".*"\s*\Z)', re.DOTALL)
_MARKED_STARTS = frozenset(b"\xff\x89R\0\xef")  # the first bytes of images, frames and the byte order mark


class Payload:
    """Remembers a record's text and JSON, so that they are read once, however many routes and tasks need them."""

    def __init__(self, value: bytes) -> None:
        self._value = value
        self._texts: dict[Hashable, str | bytes] = {}  # by decoder plugin
        self._parsed: dict[str, Any] = {}  # by text

    def text(self, mapping: Input) -> str | bytes:
        """Returns the record's text, or the bytes of an image."""
        plugin = decoder_of(mapping)
        if plugin not in self._texts:
            value = self._value
            if plugin is not None and 0 < len(value) <= MAX_RECORD_BYTES:
                value = decoded(value, mapping)
            self._texts[plugin] = text_or_image(value)
        return self._texts[plugin]

    def json(self, text: str) -> Any:
        """Returns the JSON value of the record's text, which the caller must not change."""
        if text not in self._parsed:
            self._parsed[text] = json_of(text)
        return self._parsed[text]

    def fields(self, mapping: Input) -> Any:
        """Returns the JSON value in which a route looks for a field, even if the task judges the record as text."""
        text = self.text(mapping)
        content = None if isinstance(text, bytes) else self.json(text)
        if isinstance(content, dict) and is_envelope(content) and not is_too_deep(content):
            payload, envelope = opened_envelope(content)
            return payload | envelope if isinstance(payload, dict) else envelope
        return content


def text_or_image(value: bytes) -> str | bytes:
    """Returns a record's text without the space around it, or the bytes of an image."""
    if len(value) > MAX_RECORD_BYTES:
        raise EventError("too_large", TOO_LARGE)
    if value and value[0] in _MARKED_STARTS:
        if IMAGE.match(value):
            return value
        if frame := REGISTRY_FRAME.match(value):
            value = value[frame.end() :]
        value = value.removeprefix(codecs.BOM_UTF8)
    try:
        text = value.decode().strip()
    except UnicodeDecodeError as error:
        raise EventError("invalid_text", f"byte {error.start + 1} of the record is not UTF-8") from None
    if not text:
        raise EventError("empty", "the record is empty")
    if "\0" in text:
        raise EventError("invalid_text", "the record has a NUL byte, so it is binary data or UTF-16")
    return text


def json_of(text: str) -> Any:
    """Returns the JSON value of a record's text."""
    try:
        content = parse_json(text.encode())
        return _unwrapped(content) if type(content) is str else content
    except msgspec.DecodeError as error:
        raise EventError("invalid_json", f"the record is not valid JSON ({error})") from None
    except RecursionError:
        raise EventError("too_deep", TOO_DEEP) from None


def _unwrapped(content: str) -> Any:
    """Returns the object inside a string, which is what a producer sends when it serialises an event twice."""
    if content.lstrip().startswith("{"):
        try:
            return parse_json(content.encode())
        except msgspec.DecodeError:
            pass
    return content
