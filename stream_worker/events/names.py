"""Reads an event's id and its key as text."""

import re
from collections.abc import Iterable

from riparian.schemas.errors import EventError
from riparian.schemas.limits import MAX_NAME_BYTES
from riparian.stream_worker.events.connect import ENVELOPE_START, is_envelope, payload_of
from riparian.stream_worker.events.fields import scalar_text
from riparian.stream_worker.events.json_text import as_object

_ROUNDED = re.compile(r"\s*-?[1-9]([.,][0-9]{1,20})?[eE]\+0?[1-9][0-9]\s*")  # as in 7.30412E+17
_WHOLE_FLOAT = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_LARGEST_EXACT_FLOAT = 2**53


def name_of(value: object, part: str) -> str | None:
    """Returns an id or a key as text, or None if it is empty. Raises EventError if the value can't be one."""
    if type(value) is str:
        name = value
    elif type(value) is int:
        name = str(value)
    elif value is None:
        return None
    elif isinstance(value, (dict, list, bool)):
        raise EventError("invalid_field", f"the {part} must be text or a number")
    elif isinstance(value, float) and abs(value) >= _LARGEST_EXACT_FLOAT:
        raise _rounded(value, part)
    else:
        name = scalar_text(value)
    if len(name if name.isascii() else name.encode()) > MAX_NAME_BYTES:
        raise EventError("invalid_field", f"the {part} is longer than {MAX_NAME_BYTES} bytes")
    if "+" in name:
        refuse_rounded(name, part)
    return name or None


def can_be_name(value: object) -> bool:
    """Returns whether a value is a number, or a text that isn't empty."""
    return isinstance(value, (str, int, float)) and not isinstance(value, bool) and value != ""


def refuse_rounded(text: str, part: str) -> None:
    """Raises EventError for a long number that has lost its last digits, since different ones are now equal."""
    if "+" in text and _ROUNDED.fullmatch(text):
        raise _rounded(text.strip(), part)


def _rounded(value: object, part: str) -> EventError:
    return EventError(
        "invalid_field",
        f'the {part} "{value}" is a long number that a spreadsheet or a float has rounded, so different ones look the '
        "same. Export the data again, with that column as text.",
    )


def joined_key(values: Iterable[object]) -> str | None:
    """Returns the key of several fields. They are joined by bars, so that different values never give the same key."""
    parts = [name_of(value, "key") for value in values]
    if len(parts) == 1 or not any(parts):
        return parts[0]
    return name_of("|".join((part or "").replace("\\", "\\\\").replace("|", "\\|") for part in parts), "key")


def opened_key(key: str | None) -> str | None:
    """Returns a message's key without Kafka Connect's envelope. A struct gives the key of its fields."""
    if key is None or not key.startswith(ENVELOPE_START) or not is_envelope(envelope := as_object(key)):
        return key
    payload = as_object(payload_of(envelope))
    try:
        return joined_key(payload.values() if isinstance(payload, dict) and payload else [payload])
    except EventError:  # The whole text still tells this key from others.
        return key


def without_float_ending(text: str) -> str:
    """Returns "1001" for "1001.0", which is how pandas writes whole numbers in a column that has an empty cell."""
    return text.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(text) else text
