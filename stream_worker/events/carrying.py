"""Limits the size of the fields that a decision carries over from its event."""

from typing import Any

import msgspec

from riparian.schemas.limits import MAX_CARRIED_BYTES
from riparian.stream_worker.events.record import Record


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
