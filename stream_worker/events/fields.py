"""Finds a dotted path or a column in a user's record. Nothing here changes the record."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from riparian.schemas.input import fallbacks, with_fallbacks
from riparian.stream_worker.events.json_text import as_object

Steps: TypeAlias = tuple[str | int, ...]  # the names and indexes that lead from a record to one of its fields


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    """Returns the one spelling that " Account ID", "account-id" and "account_id" share."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name).replace("\ufeff", "").strip()).casefold()


def own_name(record: dict[str, Any], path: str) -> str | None:
    """Returns the name of the record's own field that a whole path names, as it is written or as a column."""
    if path in record:
        return path
    name = column_name(path)
    return name if name in record else None


def outer_names(paths: Iterable[str]) -> set[str]:
    """Returns the names, as columns, of a record's own fields at which these paths may begin.

    A path that begins at Kafka Connect's envelope also counts from the payload inside.
    """
    starts = [
        start
        for path in paths
        for one in (path, *with_fallbacks(path))
        for start in (one, one.removeprefix("payload."))
    ]
    return {column_name(name) for path in starts for name in (path, path.partition(".")[0])}


def steps_to(record: Any, path: str) -> Steps | None:
    """Returns the steps to a field, or None if it is missing.

    With fallbacks, the steps lead to the first field that has a value, or else to the first that exists.
    """
    steps = _steps_to(record, path)
    if steps is not None or "|" not in path:  # A field's own name may have a bar.
        return steps
    first_present = None
    for fallback in fallbacks(path):
        steps = _steps_to(record, fallback)
        if steps is not None and _has_value(value_at(record, steps)):
            return steps
        first_present = first_present or steps
    return first_present


def _has_value(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_value, value.values()))
    return not is_empty(value)


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, (list, dict)) and not value)


def _steps_to(record: Any, path: str) -> Steps | None:
    """Follows one path. A name that contains a dot wins over a nested field. A path may enter a JSON string."""
    if isinstance(record, str):
        record = as_object(record)
    if isinstance(record, list):
        first, _, rest = path.partition(".")
        if not first.isdecimal():
            return _steps_among_pairs(record, path)
        if int(first) >= len(record):
            return None
        if not rest:
            return (int(first),)
        inner = _steps_to(record[int(first)], rest)
        return None if inner is None else (int(first), *inner)
    if not isinstance(record, dict):
        return None
    if (name := own_name(record, path)) is not None:
        return (name,)
    for outer, rest in _cuts(path):
        if outer not in record:
            outer = column_name(outer)
        if inner := _steps_to(record.get(outer), rest):
            return (outer, *inner)
    return None


@lru_cache(maxsize=1024)
def _cuts(path: str) -> tuple[tuple[str, str], ...]:
    """Returns what comes before and after each dot of a path."""
    return tuple((path[: dot.start()], path[dot.end() :]) for dot in re.finditer(r"\.", path))


def _steps_among_pairs(pairs: list[Any], path: str) -> Steps | None:
    """Returns the way to a field in a list of "key" and "value" pairs, such as OpenTelemetry's attributes."""
    for index, pair in enumerate(pairs):
        if not (isinstance(pair, dict) and isinstance(name := pair.get("key"), str) and "value" in pair):
            return None
        if path == name:
            return (index, "value")
        if path.startswith(f"{name}.") and (inner := _steps_to(pair["value"], path[len(name) + 1 :])):
            return (index, "value", *inner)
    return None


def narrowed(holder: Any, steps: Steps, value: Any) -> Any:
    """Returns a copy with `value` at the end of `steps`. Each list along `steps` keeps only the chosen item."""
    if not steps:
        return value
    holder = as_object(holder)
    inner = narrowed(holder[steps[0]], steps[1:], value)
    return [inner] if isinstance(holder, list) else holder | {steps[0]: inner}


def value_at(record: Any, steps: Steps) -> Any:
    for step in steps:
        record = as_object(record)[step] if isinstance(record, str) else record[step]
    return record


def lookup(record: Any, path: str) -> Any:
    """Returns a field's value, or None if it is missing."""
    if type(record) is dict and path in record:
        return record[path]
    steps = steps_to(record, path)
    return None if steps is None else value_at(record, steps)


def fields_at(paths: Iterable[str], content: dict[str, Any], enclosing: tuple[Any, ...]) -> dict[str, Any]:
    """Returns those of the fields that an event's content has, by path.

    A path is read from the content, then from its field "state", and then from the objects around it.
    """
    fields = {}
    for path in paths:
        if path in content:
            fields[path] = content[path]
            continue
        for holder in (content, content.get("state"), *enclosing):
            if (steps := steps_to(holder, path)) is not None:
                fields[path] = value_at(holder, steps)
                break
    return fields


def without(record: dict[str, Any], path: str) -> dict[str, Any]:
    """Returns the record less one field, and less that field's fallbacks."""
    if path in record and "|" not in path:
        rest = record.copy()
        del rest[path]
        return rest
    for one in dict.fromkeys((path, *fallbacks(path))):
        if (steps := _steps_to(record, one)) is not None:
            record = _without(record, steps)
    return record


def _without(holder: Any, steps: Steps) -> Any:
    if isinstance(holder, str):
        return msgspec.json.encode(_without(as_object(holder), steps)).decode()
    first, copy = steps[0], holder.copy()
    if len(steps) > 1:
        copy[first] = _without(holder[first], steps[1:])
    elif isinstance(holder, list):
        copy[first] = None  # The other items keep their indexes.
    else:
        del copy[first]
    return copy


def scalar_text(value: object) -> str:
    """Returns the text by which ids, keys and routes compare a value, so that 7, 7.0 and "7" are the same."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)


def shown_name(path: str, record: Any) -> str:
    """Returns a field's name in a state or a decision. "log | message" gives "log", unless a field has that name."""
    if "|" not in path or _steps_to(record, path) is not None:
        return path
    return path.partition(" | ")[0]


def listed(names: list[str]) -> str:
    """Returns a few fields' names for a message."""
    shown = ", ".join(f'"{name[:60]}"' for name in names[:5])
    return shown if len(names) <= 5 else f"{shown} and {len(names) - 5} more"
