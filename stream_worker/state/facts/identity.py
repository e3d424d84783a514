"""Tells whether two records are the same event, so that one which is sent again counts once."""

import msgspec

from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import Decoded, has_id
from riparian.stream_worker.events.record import Record
from riparian.stream_worker.state.facts.history import digest_cell

_SORTED_JSON = msgspec.json.Encoder(order="sorted")


class Identity(msgspec.Struct, frozen=True, gc=False):
    digest: int  # of the event's id and its content, without its labels
    is_named: bool = False  # The id is in the record. It isn't made from a line number or an offset.
    own_id: str | None = None  # the id, unless it is made up or belongs to a whole batch


def identity_of(record: Record, decoded: Decoded, row: int, mapping: Input) -> Identity:
    """Returns the identity of the event that a record was decoded to."""
    event, content = decoded.events[row], decoded.contents[row]
    is_named = is_own = False
    if isinstance(content, dict):
        is_named = has_id(content, mapping)
        is_own = is_named and (record.item is None or has_id(record.item.value, mapping))
        content = decoded.unlabelled.get(row, content)
    # The items of a batch may have equal contents, and all have the batch's id.
    item = record.source.item if is_named and not is_own else None
    digest = digest_cell(_SORTED_JSON.encode((event.id, item, content)))
    return Identity(digest, is_named, event.id if is_own else None)
