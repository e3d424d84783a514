"""Shortens an event's state, for a report."""

import msgspec

_SHOWN_CHARACTERS = 600


def excerpt_of(state: object) -> str:
    """Returns the start of a text, or of any other value's JSON."""
    if state is None:
        return ""
    text = state if isinstance(state, str) else msgspec.json.encode(state).decode()
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
