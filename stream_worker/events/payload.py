"""Turns a record's bytes into text, JSON or an image. Routes and tasks both read records through this."""

import codecs
import json
import re
from collections.abc import Hashable
from typing import Any

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.limits import MAX_JSON_DEPTH, MAX_RECORD_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.events.container import cri_fields
from riparian.stream_worker.sources.media.signatures import IMAGE
from riparian.stream_worker.sources.plugins import decoded, decoder_of

TOO_LARGE = f"the record is larger than {MAX_RECORD_BYTES >> 20} MiB"
TOO_DEEP = f"the record's JSON is more than {MAX_JSON_DEPTH} levels deep"

# A schema registry's serializer puts a zero byte and the schema's id before the JSON.
REGISTRY_FRAME = re.compile(rb'\0....(?=\{\s*["}]|\[\s*[{"]|".*"\s*\Z)', re.DOTALL)
# What Python and JavaScript write, and strict JSON forbids: NaN, Infinity, and an emoji that was cut in half.
_MAY_BE_LAX = re.compile(rb"NaN|Infinity|\\u[dD][89a-fA-F]")


class Payload:
    """A record's bytes, which are decoded once, however many routes and tasks read them."""

    def __init__(self, value: bytes) -> None:
        self._value = value
        self._texts: dict[Hashable, str | bytes] = {}  # by decoder
        self._parsed: dict[str, Any] = {}  # by text

    def content(self, mapping: Input) -> Any:
        """Returns the bytes of an image, the text, or the JSON value, which the caller must not change."""
        text = self._text(mapping)
        if isinstance(text, bytes) or mapping.reads_text:
            return text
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
            return text  # it only begins with a quotation
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH and is_too_deep(content):
            raise EventError("too_deep", TOO_DEEP)
        return content

    def fields(self, mapping: Input) -> Any:
        """Returns the JSON value in which a route looks for a field, even if the task judges the record as text."""
        text = self._text(mapping)
        return None if isinstance(text, bytes) else self._json(text)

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


def parse_json(data: bytes) -> Any:
    """Parses JSON as programs really write it: NaN and Infinity are null, and half a surrogate pair is U+FFFD."""
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError as strict_error:
        if not _MAY_BE_LAX.search(data):
            raise
        try:
            text = json.dumps(json.loads(data, parse_constant=lambda _: None), ensure_ascii=False, allow_nan=False)
        except ValueError:
            raise strict_error from None
        return msgspec.json.decode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _unwrapped(content: Any) -> Any:
    """Returns the object inside a string, which is what a producer sends when it serialises an event twice."""
    if isinstance(content, str) and content.lstrip().startswith("{"):
        try:
            return parse_json(content.encode())
        except msgspec.DecodeError:
            pass
    return content


def is_too_deep(content: Any) -> bool:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)
