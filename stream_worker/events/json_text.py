"""Parses JSON as programs really write it, also where they have put it inside a string."""

import json
import re
from functools import lru_cache
from typing import Any

import msgspec

from riparian.schemas.limits import MAX_JSON_DEPTH

# What Python and JavaScript write, and strict JSON forbids: NaN, Infinity, and an emoji that was cut in half.
_MAY_BE_LAX = re.compile(rb"NaN|Infinity|\\u[dD][89a-fA-F]")
_OBJECT_START = re.compile(r"\s*\{")
_parse_strictly = msgspec.json.Decoder().decode


def parse_json(data: bytes) -> Any:
    """Parses JSON in which NaN and Infinity are null, and half a surrogate pair is U+FFFD."""
    try:
        return _parse_strictly(data)
    except msgspec.DecodeError as strict_error:
        if not _MAY_BE_LAX.search(data):
            raise
        try:
            text = json.dumps(json.loads(data, parse_constant=lambda _: None), ensure_ascii=False, allow_nan=False)
        except ValueError:
            raise strict_error from None
        return msgspec.json.decode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def as_object(value: Any) -> Any:
    """Returns the JSON object that a text holds, which the caller must not change. Any other value stays as it is."""
    if isinstance(value, str) and _OBJECT_START.match(value):
        return _object_in(value)
    return value


@lru_cache(maxsize=4)  # Several paths of a task may lead into one text.
def _object_in(text: str) -> Any:
    try:
        content = parse_json(text.encode())
    except (msgspec.DecodeError, RecursionError):
        return text
    return text if is_too_deep(content) else content


def is_too_deep(content: Any) -> bool:
    level = [content] if isinstance(content, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        if not level:
            return False
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)
