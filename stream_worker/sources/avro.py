"""Decodes Avro records from Kafka, and reads Avro container files. Like any plugin, it imports no Riparian."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import IO, Any

import numpy as np

try:
    import fastavro
    from fastavro.read import LOGICAL_READERS
except ImportError:
    raise ValueError("fastavro is not installed. Install Riparian with its avro extra: pip install '.[avro]'") from None

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_FRAME_BYTES = 5  # a zero byte and the schema's id
_UNITS_IN_A_DAY = {"time-millis": 86_400_000, "time-micros": 86_400_000_000}

# A value of these logical types may be out of range or malformed, and is then kept as it was written.
_LENIENT_TYPES = (
    "date",
    "time-millis",
    "time-micros",
    "timestamp-millis",
    "timestamp-micros",
    "local-timestamp-millis",
    "local-timestamp-micros",
    "uuid",
)


class _Schema:
    """A schema in a normal form, which has only what decoding needs.

    In that form, a string is the full name of a record, enum or fixed in `types`, a list is a union, and any other type
    is a dict.
    """

    def __init__(self, text: str) -> None:
        self.types: dict[str, dict[str, Any]] = {}
        try:
            self.root = self._normalised(json.loads(text), "")
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"a schema must be Avro's JSON, as text ({type(error).__name__}: {error})") from None

    def _normalised(self, schema: Any, namespace: str) -> Any:
        if isinstance(schema, list):
            return [self._normalised(branch, namespace) for branch in schema]
        if isinstance(schema, str):
            return {"type": schema} if schema in _PRIMITIVES else _full_name(schema, namespace)
        kind = schema["type"]
        if kind == "array":
            return {"type": kind, "items": self._normalised(schema["items"], namespace)}
        if kind == "map":
            return {"type": kind, "values": self._normalised(schema["values"], namespace)}
        if kind in ("record", "error", "enum", "fixed"):
            return self._define(schema, namespace)
        if kind in _PRIMITIVES:
            return _without_annotations(schema)
        return self._normalised(kind, namespace)

    def _define(self, schema: dict[str, Any], namespace: str) -> str:
        """Adds a named type to `types`, and returns its full name."""
        name = _full_name(schema["name"], schema.get("namespace", namespace))
        definition = _without_annotations(schema)
        if schema["type"] in ("record", "error"):
            record_namespace = name.rpartition(".")[0]
            definition["type"] = "record"
            definition["fields"] = [
                {"name": field["name"], "type": self._normalised(field["type"], record_namespace)}
                for field in schema.get("fields", [])
            ]
        if self.types.setdefault(name, definition) != definition:
            raise ValueError(f"it defines {name} twice")
        return name


def _full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _without_annotations(schema: dict[str, Any]) -> dict[str, Any]:
    return {
        key: schema[key] for key in ("type", "symbols", "size", "logicalType", "precision", "scale") if key in schema
    }


class _Reader:
    """Reads the values of one schema, which may name types that other schemas define.

    fastavro doesn't tell which branch of a union it has read, so a float would look like a double. It is therefore
    given each branch inside a record whose one field is named after the branch. Such a record adds no bytes.
    """

    def __init__(self, schema: _Schema, others: Sequence[_Schema] = ()) -> None:
        self._schema = schema
        self._others = others
        self._types: dict[str, dict[str, Any]] = {}  # the named types that the schema reaches
        self._tagged_names: dict[str, str] = {}
        self._fresh_names = (f"Type{number}" for number in count())
        tagged = self._in_a_record("value", schema.root)
        try:
            self._tagged_schema = fastavro.parse_schema(tagged)
        except Exception as error:  # fastavro raises several kinds
            raise ValueError(f"a schema must be Avro's JSON, as text ({error})") from None

    def read(self, file: IO[bytes]) -> Any:
        """Returns the next value in the file."""
        tagged: Any = fastavro.schemaless_reader(file, self._tagged_schema, None)
        return self._converted(tagged["value"], self._schema.root)

    def _definition(self, name: str) -> dict[str, Any]:
        if name in self._schema.types:
            return self._schema.types[name]
        found = [other.types[name] for other in self._others if name in other.types]
        if not found:
            raise ValueError(f"no schema defines the type {name}. Add its schema to decoder_options.references.")
        if any(definition != found[0] for definition in found):
            raise ValueError(
                f"the schemas define the type {name} in different ways. Write the right definition into each schema "
                "that only names it."
            )
        return found[0]

    def _in_a_record(self, field: str, schema: Any) -> dict[str, Any]:
        fields = [{"name": field, "type": self._tagged(schema)}]
        return {"type": "record", "name": next(self._fresh_names), "fields": fields}

    def _tagged(self, schema: Any) -> Any:
        """Returns the schema for fastavro: self-contained, with tagged unions, and without the lenient types."""
        if isinstance(schema, list):
            return [self._in_a_record(f"_{index}", branch) for index, branch in enumerate(schema)]
        if isinstance(schema, str):
            if schema in self._tagged_names:
                return self._tagged_names[schema]
            self._types[schema] = self._definition(schema)
            self._tagged_names[schema] = next(self._fresh_names)
            return self._tagged(self._types[schema]) | {"name": self._tagged_names[schema]}
        tagged = dict(schema)
        if schema["type"] == "record":
            tagged["fields"] = [field | {"type": self._tagged(field["type"])} for field in schema["fields"]]
        elif schema["type"] == "array":
            tagged["items"] = self._tagged(schema["items"])
        elif schema["type"] == "map":
            tagged["values"] = self._tagged(schema["values"])
        elif schema.get("logicalType") in _LENIENT_TYPES:
            del tagged["logicalType"]
        return tagged

    def _converted(self, value: Any, schema: Any) -> Any:
        """Returns what fastavro has read, without the tags, and with floats and lenient types converted."""
        if isinstance(schema, list):
            [(tag, inner)] = value.items()
            return self._converted(inner, schema[int(tag.removeprefix("_"))])
        if isinstance(schema, str):
            schema = self._types[schema]
        if schema["type"] == "record":
            return {field["name"]: self._converted(value[field["name"]], field["type"]) for field in schema["fields"]}
        if schema["type"] == "array":
            return [self._converted(item, schema["items"]) for item in value]
        if schema["type"] == "map":
            return {key: self._converted(item, schema["values"]) for key, item in value.items()}
        if schema["type"] == "float":
            # These are the fewest digits that identify the 32-bit number: 19.99, and not 19.989999771118164.
            return float(np.format_float_scientific(np.float32(value)))
        if schema.get("logicalType") in _LENIENT_TYPES:
            return _logical_value(value, schema)
        return value


def _logical_value(value: Any, schema: dict[str, Any]) -> Any:
    """Returns the date, time or UUID that a value stands for, or the value itself if it stands for none."""
    logical_type = schema["logicalType"]
    convert: Any = LOGICAL_READERS.get(f"{schema['type']}-{logical_type}")
    if convert is None:
        return value
    # fastavro would turn a small negative number into a time of day.
    if logical_type in _UNITS_IN_A_DAY and not 0 <= value < _UNITS_IN_A_DAY[logical_type]:
        return value
    try:
        return convert(value, schema, None)
    except (ValueError, OverflowError):
        return value


def _read_whole(data: bytes, reader: _Reader) -> Any:
    file = io.BytesIO(data)
    try:
        content = reader.read(file)
    except Exception as error:  # fastavro raises several kinds, and their messages may quote the record
        raise ValueError(
            f"it is cut short or has another schema: {type(error).__name__}. Give the task its producer's schema"
        ) from None
    if file.tell() < len(data):
        raise ValueError(f"{len(data) - file.tell()} bytes are left over, so it has another schema")
    return "" if content is None else content


def _is_json(data: bytes) -> bool:
    """Returns whether the data is a JSON object, array or string. A lone digit is as likely to be an Avro number."""
    try:
        value = json.loads(data.decode("utf-8-sig"), parse_int=float)  # Python refuses very long integers
    except RecursionError:
        return True  # it is refused later, for its depth
    except ValueError:
        return False
    return isinstance(value, dict | list | str)


def decoder(
    schema: str | None = None, schemas: dict[str, str] | None = None, references: list[str] | None = None
) -> Callable[[bytes], Any]:
    """Returns a function that decodes an Avro record, and returns None for a JSON one.

    `schema` is for bare records. `schemas`, by id, are for those framed by a schema registry's serializer. Each may
    name types that are defined in the others or in `references`. The registry is never asked, because an answer may
    depend on nothing but the record and the task.
    """
    if (schema is None) == (schemas is None):
        raise ValueError("give decoder_options either a schema, or schemas by their registry ids")
    if not isinstance(references, list | None):
        raise ValueError("decoder_options.references must be a list of schemas")
    referenced = [_Schema(text) for text in references or []]
    if schema is not None:
        return _bare_decoder(_Reader(_Schema(schema), referenced))
    by_id = {int(number): _Schema(text) for number, text in (schemas or {}).items()}
    others = [*by_id.values(), *referenced]
    return _framed_decoder({number: _Reader(parsed, others) for number, parsed in by_id.items()})


def _bare_decoder(reader: _Reader) -> Callable[[bytes], Any]:
    def decode(data: bytes) -> Any:
        # A JSON object can be valid Avro by chance, since "{" is also the number -62. The reverse is far less likely.
        if data.startswith(b"{") and _is_json(data):
            return None
        try:
            return _read_whole(data, reader)
        except ValueError:
            if _is_json(data):
                return None
            raise

    return decode


def _framed_decoder(readers: dict[int, _Reader]) -> Callable[[bytes], Any]:
    advice = "If its schema's id is in a header or nowhere, give decoder_options one schema in place of schemas"

    def decode(data: bytes) -> Any:
        if _is_json(data):
            return None
        if len(data) < _FRAME_BYTES or data[0] != 0:
            raise ValueError(f"it is not JSON, and doesn't begin with a zero byte and a schema's id. {advice}")
        number = int.from_bytes(data[1:_FRAME_BYTES])
        if number not in readers:
            raise ValueError(
                f"the task has no schema with the id {number}. Add it to decoder_options.schemas. {advice}"
            )
        return _read_whole(data[_FRAME_BYTES:], readers[number])

    return decode


def source(path: str) -> Iterator[Any]:
    """Returns the records of a container file."""

    def records() -> Iterator[Any]:
        with open(path, "rb") as file:
            blocks: Any = fastavro.block_reader(file)
            reader = _Reader(_Schema(blocks.metadata["avro.schema"]))
            for block in blocks:
                for _ in range(block.num_records):
                    yield reader.read(block.bytes_)

    with open(path, "rb") as file:  # Checking now lets a wrong file stop the command before the model loads.
        if not fastavro.is_avro(file):
            raise ValueError(f"{path} is no Avro container file")
    return records()
