"""Opens the envelope in which Kafka Connect's JsonConverter sends a value or a key: a schema and a payload."""

import binascii
from typing import Any

from riparian.stream_worker.events.json_text import as_object

ENVELOPE_START = '{"schema":'
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_LONGEST_DECIMAL = 100  # in characters of base64


def is_envelope(content: Any) -> bool:
    if not (isinstance(content, dict) and len(content) == 2 and "payload" in content and "schema" in content):
        return False
    schema = content["schema"]
    return schema is None or (isinstance(schema, dict) and "type" in schema)


def payload_of(envelope: dict[str, Any]) -> Any:
    """Returns the payload, with its decimals as numbers."""
    return _with_decimals(envelope["payload"], envelope["schema"])


def opened_envelope(envelope: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Returns the payload and the envelope, both with decimals as numbers. A field's path may begin at either."""
    payload = payload_of(envelope)
    return as_object(payload), envelope | {"payload": payload}


def line_in_envelope(text: str) -> str:
    """Returns the line that Kafka Connect has sent as a payload. Any other text stays as it is."""
    if text.startswith(ENVELOPE_START) and is_envelope(envelope := as_object(text)):
        line = envelope["payload"]
        if isinstance(line, str):
            return line.strip()
    return text


def _with_decimals(value: Any, schema: Any) -> Any:
    """Returns a value with a number for each decimal, which Connect writes as its unscaled bytes in base64."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, str) and schema.get("name") == _DECIMAL and len(value) <= _LONGEST_DECIMAL:
        try:
            unscaled = int.from_bytes(binascii.a2b_base64(value, strict_mode=True), signed=True)
            return float(f"{unscaled}e{-int(schema['parameters']['scale'])}")
        except (ValueError, LookupError, TypeError):
            return value
    if isinstance(value, list):
        return [_with_decimals(item, schema.get("items")) for item in value]
    if isinstance(value, dict) and isinstance(fields := schema.get("fields"), list):
        schemas = {str(field.get("field")): field for field in fields if isinstance(field, dict)}
        return {name: _with_decimals(inner, schemas.get(name)) for name, inner in value.items()}
    return value
