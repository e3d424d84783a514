"""Turns an event that Python code hands over, as a caller or a plugin, into a record's bytes."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import msgspec
import numpy as np

from riparian.schemas.errors import EventError
from riparian.schemas.event import Event


def value_bytes(event: object) -> bytes:
    """Raises EventError if the value can't be written as JSON."""
    if isinstance(event, bytes):
        return event
    if isinstance(event, str):
        return event.encode(errors="surrogatepass")
    try:
        return msgspec.json.encode(
            event if isinstance(event, Event | Mapping) else {"state": event}, enc_hook=_as_builtin
        )
    except RecursionError:
        raise EventError("too_deep", "the event is nested too deeply") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise EventError("invalid_json", f"the event can't be written as JSON ({error})") from None


def _as_builtin(value: object) -> object:
    """Converts what pandas and numpy put into a row. Their values for a missing one become null, as NaN does."""
    if isinstance(value, Mapping):
        return dict(value)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise TypeError(f"it holds a {type(value).__name__}")
