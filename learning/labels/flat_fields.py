"""Writes an event's fields in one form, whether they came from JSON or from a table, whose cells are all text."""

from typing import Any

import msgspec

from riparian.schemas.limits import MAX_JSON_DEPTH
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.numbers import plain_number


def flattened(value: Any, path: str = "") -> dict[str, str]:
    """Returns the text of each value inside this one, by its dotted path. Nulls and empty texts are left out."""
    values: dict[str, str] = {}
    _add(values, value, path, depth=0)
    return values


def plain_text(value: object) -> str:
    """Returns the one text that 12, 12.0, "12" and "12.00" share, as do true and "TRUE"."""
    text = scalar_text(value).strip()
    if "." in text and (number := plain_number(text)) is not None:
        return scalar_text(number)
    return text.lower() if text in ("True", "TRUE", "False", "FALSE") else text


def _add(values: dict[str, str], value: Any, path: str, depth: int) -> None:
    if isinstance(value, str) and value.startswith(("{", "[")):  # A cell, or a line of text, can hold JSON.
        value = _parsed(value)
    if isinstance(value, list):
        value = dict(_entry(index, item) for index, item in enumerate(value))
    if isinstance(value, dict):
        for name, inner in value.items() if depth < MAX_JSON_DEPTH else ():
            _add(values, inner, f"{path}.{name}" if path else name, depth + 1)
    elif value is not None and (text := plain_text(value)):
        values[path or "state"] = text


def _parsed(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _entry(index: int, item: Any) -> tuple[str, Any]:
    """Returns the name that a path has for a list's item, and its value."""
    if isinstance(item, dict) and isinstance(item.get("key"), str) and "value" in item:
        return item["key"], item["value"]
    return str(index), item
