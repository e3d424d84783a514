"""Reads the values that log shippers encode in their own ways: journald's bytes, and OpenTelemetry's maps and lists."""

from typing import Any

_MESSAGE_FIELDS = ("message", "msg", "log")
_OTLP_SCALARS = ("stringValue", "intValue", "doubleValue", "boolValue", "bytesValue")


def with_journal_texts(content: dict[str, Any]) -> dict[str, Any]:
    """Returns a record with text for each list of bytes, if it is from journald.

    `journalctl -o json` writes such a list for a value that has a control character, as in a colour code.
    """
    if "__REALTIME_TIMESTAMP" in content:
        return {name: _text_of_bytes(value) for name, value in content.items()}
    if isinstance(content.get("MESSAGE"), list):
        return content | {"MESSAGE": _text_of_bytes(content["MESSAGE"])}
    return content


def plain_state(value: Any, field: str | int) -> Any:
    """Returns the state that a field holds. A list of numbers is text only under a message's name."""
    if isinstance(value, list) and str(field).lower() in _MESSAGE_FIELDS:
        return _text_of_bytes(value)
    if isinstance(value, dict) and ("kvlistValue" in value or "arrayValue" in value):
        return _from_otlp(value)
    return value


def _text_of_bytes(value: Any) -> Any:
    if isinstance(value, list) and value and all(type(item) is int and 0 <= item < 256 for item in value):
        return bytes(value).replace(b"\0", b" ").decode(errors="replace")
    return value


def _from_otlp(value: Any) -> Any:
    """Returns an AnyValue as plain JSON. Anything of another shape stays as it is."""
    if not isinstance(value, dict) or len(value) != 1:
        return value
    [(kind, inner)] = value.items()
    if kind in _OTLP_SCALARS:
        return inner
    items = inner.get("values", []) if isinstance(inner, dict) else None
    if not isinstance(items, list):
        return value
    if kind == "arrayValue":
        return [_from_otlp(item) for item in items]
    if kind == "kvlistValue" and all(isinstance(item, dict) and isinstance(item.get("key"), str) for item in items):
        return {item["key"]: _from_otlp(item.get("value")) for item in items}
    return value
