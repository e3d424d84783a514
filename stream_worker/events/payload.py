"""Turns a record's bytes into text, JSON or an image. Routes and tasks both read records through this."""

import codecs
import re
from collections.abc import Hashable
from typing import Any

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.limits import MAX_JSON_DEPTH, MAX_RECORD_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.events.connect import ENVELOPE_START, is_envelope, payload_of
from riparian.stream_worker.events.container import cri_fields
from riparian.stream_worker.events.json_text import as_object, is_too_deep, parse_json
from riparian.stream_worker.events.plugins import decoded, decoder_of
from riparian.stream_worker.events.signatures import IMAGE

TOO_LARGE = f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB"
TOO_DEEP = f"the record's JSON is more than {MAX_JSON_DEPTH} levels deep"

# A schema registry's serializer puts a zero byte and the schema's id before the JSON.
REGISTRY_FRAME = re.compile(rb'\0....(?=\{\s*["}]|\[\s*[{"]|".*"\s*\Z)', re.DOTALL)


class Payload:
    """A record's bytes, which are decoded once, however many routes and tasks read them."""

    def __init__(self, value: bytes) -> None:
        self._value = value
        self._texts: dict[Hashable, str | bytes] = {}  # by decoder
        self._parsed: dict[str, Any] = {}  # by text
        self._envelope: dict[str, Any] | None = None  # Kafka Connect's, as it came
        self._parts: tuple[Any, ...] = ()

    def content(self, mapping: Input) -> Any:
        """Returns the bytes of an image, the text, or the JSON value, which the caller must not change."""
        text = self._text(mapping)
        if isinstance(text, bytes):
            return text
        if mapping.reads_text:
            return text if mapping.pattern is None else _line_in_envelope(text)
        if mapping.format == "container" and not text.startswith("{"):
            return cri_fields(text)
        expects_json = mapping.format != "auto" or mapping.state is not None or mapping.each is not None
        if not expects_json and not text.startswith(("{", '"')):
            return text
        try:
            content = self._json(text)
        except EventError as error:
            if error.code != "invalid_json" or text.startswith("{"):
                raise
            if expects_json:
                raise EventError(error.code, f"{error.message}, and the task's [input] expects JSON") from None
            return text  # The text is no JSON string, and only begins with a quote.
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH and is_too_deep(content):
            raise EventError("too_deep", TOO_DEEP)
        if not is_envelope(content):
            return content
        payload, envelope = self._open(content)
        if payload is None:
            raise EventError("empty", "the record's payload is null")
        return envelope if mapping.reads_envelope else payload

    def envelope_parts(self) -> tuple[Any, ...]:
        """Returns the payload and the envelope, if `content` has found one. A field's path may begin at either."""
        return self._parts

    def _open(self, envelope: dict[str, Any]) -> tuple[Any, ...]:
        if envelope is not self._envelope:
            payload = payload_of(envelope)
            self._envelope = envelope
            self._parts = (as_object(payload), envelope | {"payload": payload})
        return self._parts

    def fields(self, mapping: Input) -> Any:
        """Returns the JSON value in which a route looks for a field, even if the task judges the record as text."""
        text = self._text(mapping)
        content = None if isinstance(text, bytes) else self._json(text)
        if isinstance(content, dict) and is_envelope(content) and not is_too_deep(content):
            payload, envelope = self._open(content)
            return payload | envelope if isinstance(payload, dict) else envelope
        return content

    def _text(self, mapping: Input) -> str | bytes:
        decoder = decoder_of(mapping)
        if decoder not in self._texts:
            value = self._value
            if decoder is not None and 0 < len(value) <= MAX_RECORD_BYTES:
                value = decoded(value, mapping)
            self._texts[decoder] = _text_or_image(value)
        return self._texts[decoder]

    def _json(self, text: str) -> Any:
        if text not in self._parsed:
            try:
                self._parsed[text] = _unwrapped(parse_json(text.encode()))
            except msgspec.DecodeError as error:
                raise EventError("invalid_json", f"the record is not valid JSON ({error})") from None
            except RecursionError:
                raise EventError("too_deep", TOO_DEEP) from None
        return self._parsed[text]


def _line_in_envelope(text: str) -> str:
    """Returns the line that Kafka Connect has sent as a payload. Any other text stays as it is."""
    if text.startswith(ENVELOPE_START) and is_envelope(envelope := as_object(text)):
        line = envelope["payload"]
        if isinstance(line, str):
            return line.strip()
    return text


def _text_or_image(value: bytes) -> str | bytes:
    if len(value) > MAX_RECORD_BYTES:
        raise EventError("too_large", TOO_LARGE)
    if IMAGE.match(value):
        return value
    if frame := REGISTRY_FRAME.match(value):
        value = value[frame.end() :]
    try:
        text = value.removeprefix(codecs.BOM_UTF8).decode().strip()
    except UnicodeDecodeError as error:
        raise EventError("invalid_text", f"byte {error.start + 1} of the record is not UTF-8") from None
    if not text:
        raise EventError("empty", "the record is empty")
    if "\0" in text:
        raise EventError("invalid_text", "the record has a NUL byte, so it is binary data or UTF-16")
    return text


def _unwrapped(content: Any) -> Any:
    """Returns the object inside a string, which is what a producer sends when it serialises an event twice."""
    if isinstance(content, str) and content.lstrip().startswith("{"):
        try:
            return parse_json(content.encode())
        except msgspec.DecodeError:
            pass
    return content
