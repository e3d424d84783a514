"""Avro, as a decoder of Kafka records and as a source of container files. Like any plugin, it imports no Riparian."""

import io
import json
from collections.abc import Callable, Iterator
from typing import Any

try:
    import fastavro
except ImportError:
    raise ValueError("fastavro is not installed. Install Riparian with its avro extra: pip install '.[avro]'") from None


def _parsed(text: str) -> Any:
    try:
        return fastavro.parse_schema(json.loads(text))
    except Exception as error:  # fastavro raises several kinds
        raise ValueError(f"a schema must be Avro's JSON, as text ({error})") from None


def _read(data: bytes, schema: Any) -> Any:
    file = io.BytesIO(data)
    content = fastavro.schemaless_reader(file, schema, None)
    if file.tell() < len(data):
        raise ValueError(f"{len(data) - file.tell()} bytes are left over, so it has another schema")
    return "" if content is None else content


def decoder(schema: str | None = None, schemas: dict[str, str] | None = None) -> Callable[[bytes], Any]:
    """`schema` is for bare records. `schemas`, by id, are for those framed by a schema registry's serializer.

    The registry is never asked, because an answer may depend on nothing but the record and the task.
    """
    if (schema is None) == (schemas is None):
        raise ValueError("give decoder_options either a schema, or schemas by their registry ids")
    bare = None if schema is None else _parsed(schema)
    by_id = {int(number): _parsed(text) for number, text in (schemas or {}).items()}

    def decode_bare(data: bytes) -> Any:
        try:
            return _read(data, bare)
        except Exception:
            if data.startswith(b"{"):  # JSON, such as labelled events from a file
                return None
            raise

    def decode_framed(data: bytes) -> Any:
        if not data.startswith(b"\0"):
            return None
        if (number := int.from_bytes(data[1:5])) not in by_id:
            raise ValueError(f"the task has no schema with the id {number}")
        return _read(data[5:], by_id[number])

    return decode_framed if schema is None else decode_bare


def source(path: str) -> Iterator[Any]:
    def records() -> Iterator[Any]:
        with open(path, "rb") as file:
            yield from fastavro.reader(file)

    with open(path, "rb") as file:  # at once, so that a wrong file stops the command before the model loads
        if not fastavro.is_avro(file):
            raise ValueError(f"{path} is no Avro container file")
    return records()
