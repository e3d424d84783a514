"""Counts the distinct states of an input, which tells a user how well a mask works."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode, is_skipped
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.masking import Masker
from riparian.stream_worker.events.record import Record

MAX_DISTINCT = 100_000
SHOWN_STATES = 10
SHOWN_CHARACTERS = 200


class Census:
    """Counts events by what the model would see. It remembers a digest and the start of `max_distinct` states."""

    def __init__(self, mapping: Input, max_distinct: int = MAX_DISTINCT) -> None:
        self._mapping = mapping
        self._masker = None if mapping.masking is None else Masker(mapping.masking, mapping.state)
        self._max_distinct = max_distinct
        self._events = 0
        self._skipped = 0
        self._refused = 0
        self._first_refusal = ""
        self._counts: Counter[bytes] = Counter()
        self._excerpts: dict[bytes, str] = {}
        self._overflowed = False

    def counting(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yields the records, and counts their events as they pass."""
        for record in records:
            for item in items_of(record, self._mapping):
                self._count_item(item)
            yield record

    def _count_item(self, item: Record) -> None:
        event, error = decode(item, self._mapping)
        self._events += 1
        if error is None:
            self._count(event)
        elif is_skipped(error.code, self._mapping):
            self._skipped += 1
        else:
            self._refused += 1
            self._first_refusal = self._first_refusal or f"{item.location}: {error.message}"

    def _count(self, event: Event) -> None:
        state = event.state if self._masker is None else self._masker.state(event.state)
        digest = hashlib.blake2b(msgspec.json.encode([state, event.image]), digest_size=16).digest()
        if digest not in self._counts:
            if len(self._counts) == self._max_distinct:
                self._overflowed = True
                return
            self._excerpts[digest] = _excerpt(state, event.image is not None)
        self._counts[digest] += 1

    def facts(self) -> list[tuple[str, str]]:
        """Returns the report as names and facts. The facts hold users' text as it is."""
        facts = [("events", f"{self._events:,}")]
        if self._skipped:
            facts.append(("skipped", f"{self._skipped:,}, as empty"))
        facts.append(("refused", f"{self._refused:,}"))
        if self._refused:
            facts.append(("first refused", self._first_refusal))
        if not self._counts:
            return facts
        facts.append(("distinct states", self._describe_distinct()))
        commonest = self._counts.most_common(SHOWN_STATES)
        width = len(f"{commonest[0][1]:,}")
        for rank, (digest, count) in enumerate(commonest):
            facts.append(("commonest" if rank == 0 else "", f"{count:>{width},}  {self._excerpts[digest]}"))
        return facts

    def _describe_distinct(self) -> str:
        distinct, accepted = len(self._counts), self._events - self._skipped - self._refused
        masking = "with no mask" if self._masker is None else "after the mask"
        if self._overflowed:
            return f"more than {distinct:,} of {accepted:,} {masking}; only the first {distinct:,} are counted"
        return f"{distinct:,} of {accepted:,} ({distinct / accepted:.1%}) {masking}"


def _excerpt(state: object, has_image: bool) -> str:
    if state is None:
        return "(an image)"
    text = state if isinstance(state, str) else msgspec.json.encode(state).decode()
    if len(text) > SHOWN_CHARACTERS:
        text = text[:SHOWN_CHARACTERS] + "..."
    return f"(an image) {text}" if has_image else text
