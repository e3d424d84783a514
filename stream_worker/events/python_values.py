"""Turns an event that Python code hands over, as a caller or a plugin, into a record's bytes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from riparian.schemas.errors import EventError
from riparian.schemas.event import Event


def value_bytes(event: object) -> bytes:
    """Raises EventError if the value can't be written as JSON."""
    if isinstance(event, bytes):
        return event
    if isinstance(event, str):
        return event.encode(errors="surrogatepass")
    try:
        return msgspec.json.encode(event if isinstance(event, Event | Mapping) else {"state": event}, enc_hook=_as_dict)
    except RecursionError:
        raise EventError("too_deep", "the event is nested too deeply") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise EventError("invalid_json", f"the event can't be written as JSON ({error})") from None


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")
