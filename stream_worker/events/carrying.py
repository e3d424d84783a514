"""Finds the fields of an event that a task names outside [input], such as those that its decisions carry."""

from collections.abc import Sequence
from typing import Any

import msgspec

from riparian.schemas.limits import MAX_CARRIED_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import shared_decoder
from riparian.stream_worker.events.fields import fields_at
from riparian.stream_worker.events.payload import Payload
from riparian.stream_worker.events.record import Record


def named_fields(record: Record, mapping: Input, payload: Payload, paths: Sequence[str]) -> dict[str, Any]:
    """Returns those of the fields that one record has, unmasked."""
    if record.failure is not None:
        return {}
    contents = shared_decoder(mapping).reader.read([record], [payload])
    [content] = contents.values
    return fields_at(paths, content, contents.enclosing.get(0, ())) if isinstance(content, dict) else {}


def within_limit(fields: dict[str, Any], record: Record) -> dict[str, Any]:
    """Returns the fields that fit the size limit. Otherwise one huge field could make the whole decision fail."""
    # The items of a record share the fields around them, which can be as large as the record. Each is measured once.
    too_large = {} if record.item is None or record.item.too_large is None else record.item.too_large
    if too_large:
        fields = {
            path: value for path, value in fields.items() if path not in too_large or too_large[path] is not value
        }
    if len(msgspec.json.encode(fields)) <= MAX_CARRIED_BYTES:
        return fields
    sizes = {path: len(msgspec.json.encode({path: value})) for path, value in fields.items()}
    too_large.update({path: fields[path] for path, size in sizes.items() if size > MAX_CARRIED_BYTES})
    sizes = {path: size for path, size in sizes.items() if size <= MAX_CARRIED_BYTES}
    # Together the fields have one pair of braces, and a comma between each two.
    while sum(sizes.values()) - len(sizes) + 1 > MAX_CARRIED_BYTES:
        del sizes[max(sizes, key=sizes.__getitem__)]
    return {path: fields[path] for path in sizes}
