"""Splits a record into the items of the list that the task names under [input] each."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from riparian.schemas.decision import Failure
from riparian.schemas.errors import EventError
from riparian.schemas.limits import MAX_ITEMS, MAX_REPEATED_BYTES
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode, is_skipped, shared_decoder
from riparian.stream_worker.events.fields import Steps, narrowed, steps_to, value_at
from riparian.stream_worker.events.json_text import as_object
from riparian.stream_worker.events.record import Item, Record

_ITEM_ID = re.compile(r"#([1-9]\d{0,8})\Z")


class _Found(NamedTuple):
    """A list of items, or a value that stands where a list should."""

    value: Any
    steps: Steps
    enclosing: tuple[Any, ...]  # the objects around it, innermost first


def items_of(record: Record, mapping: Input) -> list[Record]:
    """Returns a record for each event in a record, and at least one. Without `each`, that is the record itself."""
    if mapping.each is None or record.failure is not None:
        return [record]
    try:
        whole = shared_decoder(mapping).reader.whole(record)
        items = _split(whole, mapping.each)
    except EventError as error:
        return [replace(record, failure=Failure(error.code, error.message), payload=None)]

    # A dead letter or a recording holds an item as a record of its own. It keeps the id and the number that it had.
    if len(items) == 1 and (earlier := _ITEM_ID.search(record.id)):
        return [_record_of(record, record.id, int(earlier[1]), 1, *items[0])]
    return [
        _record_of(record, f"{record.id}#{number}", number, len(items), item, failure)
        for number, (item, failure) in enumerate(items, 1)
    ]


def each_item(records: Iterable[Record], mapping: Input) -> Iterator[Record]:
    """Yields a record for each event of each record."""
    if mapping.each is None:
        return iter(records)
    return (item for record in records for item in items_of(record, mapping))


class Keyed(NamedTuple):
    """A record to send, its message's key, and the errors that its events will get."""

    record: Record
    key: str | None
    errors: list[EventError]


def by_key(record: Record, mapping: Input, may_split: bool) -> list[Keyed]:
    """Returns the messages in which a record is sent.

    A batch whose items have several keys is split if it `may_split`, so that each reaches its own partition.
    """
    items = items_of(record, mapping)
    results = [decode(item, mapping) for item in items]
    errors = [[] if error is None or is_skipped(error.code, mapping) else [error] for _, error in results]
    keys = [event.key for event, error in results if error is None] or [results[0][0].key]
    if may_split and len(set(keys)) > 1:
        return [
            Keyed(replace(record, value=item.own_value(), id=item.id), event.key, own_errors)
            for item, (event, _), own_errors in zip(items, results, errors, strict=True)
        ]
    # An item without a key would inherit the message's key, which doesn't happen when it is read from a file.
    return [Keyed(record, record.key if None in keys else keys[0], list(chain.from_iterable(errors)))]


def _record_of(record: Record, item_id: str, number: int, count: int, item: Item, failure: Failure | None) -> Record:
    item = replace(item, size=len(record.value) // count)
    return replace(
        record, id=item_id, source=replace(record.source, item=number), item=item, failure=failure, payload=None
    )


def _split(whole: Any, each: str) -> list[tuple[Item, Failure | None]]:
    paths = [path.strip(".") for path in each.removesuffix("*").split("*")]
    lists = _lists(whole, paths, (), ())
    has_a_list = False
    too_large: dict[str, Any] = {}
    items: list[tuple[Item, Failure | None]] = []
    repeated_bytes = 0
    for value, steps, enclosing in lists:
        has_a_list = True
        if not isinstance(value, list):
            location = ".".join(map(str, steps)) or "the record"
            failure = Failure("invalid_field", f"{location} doesn't hold a list where [input] each expects one")
            own_items: list[tuple[Item, Failure | None]] = [(Item(value, whole, steps, enclosing), failure)]
        else:
            own_items = [
                (Item(one, whole, (*steps, index), enclosing, too_large=too_large), None)
                for index, one in enumerate(value[: MAX_ITEMS + 1])
            ]
        if not own_items:
            continue
        items += own_items
        if len(items) > MAX_ITEMS:
            raise EventError("too_large", f"the record has more than {MAX_ITEMS:,} items. Send smaller batches.")
        repeated_bytes += len(own_items) * len(msgspec.json.encode(narrowed(whole, steps, None)))
        if repeated_bytes > MAX_REPEATED_BYTES:
            raise EventError(
                "too_large",
                f"what encloses the record's items, counted once for each, is over {MAX_REPEATED_BYTES >> 20} MiB. "
                "Send smaller batches.",
            )
    if not has_a_list:
        raise EventError("missing_field", f'the record has no "{each}", which the task names under [input] each')
    if not items:
        raise EventError("empty", f'the record has no item under "{each}"')
    return items


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _lists(holder: Any, paths: list[str], steps: Steps, enclosing: tuple[Any, ...]) -> Iterator[_Found]:
    """Yields the lists at the end of `paths`. Each earlier path leads to a list of objects that hold the next path."""
    path, *inner_paths = paths
    own_steps = steps_to(holder, path) if path else ()
    if own_steps is None:
        # An object without the list has no items: OpenTelemetry leaves out a list that is empty.
        # But if it has another list of objects, that may be the items under a wrong name, so it is reported.
        if not isinstance(holder, dict) or (steps and any(map(_is_list_of_objects, holder.values()))):
            yield _Found(None, steps, enclosing)
        return
    value = holder
    for step in own_steps:
        value = as_object(value)
        enclosing = (value, *enclosing)
        value = value_at(value, (step,))
    steps += own_steps
    if value is None or value == []:
        yield _Found([], steps, enclosing)
        return
    if not inner_paths or not isinstance(value, list):
        yield _Found(value, steps, enclosing)
        return
    for index, inner_holder in enumerate(value):
        yield from _lists(inner_holder, inner_paths, (*steps, index), enclosing)
