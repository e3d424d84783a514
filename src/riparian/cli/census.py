"""Counts the distinct states of an input, which tells a user how well a mask works."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import msgspec

from riparian.schemas.event import Event
from riparian.schemas.task import Input
from riparian.stream_worker.events.decoding import decode, is_skipped
from riparian.stream_worker.events.items import items_of
from riparian.stream_worker.events.kinds import kind_of
from riparian.stream_worker.events.masking import Masker
from riparian.stream_worker.events.record import Record

MAX_DISTINCT = 100_000
SHOWN_STATES = 10
SHOWN_KINDS = 30
SHOWN_CHARACTERS = 200
_MOST_KEPT_BYTES = 32 << 20

_Digest: TypeAlias = tuple[str | None, bytes | None]  # of the masked state, and of the image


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
        self._counts: Counter[_Digest] = Counter()
        self._excerpts: dict[_Digest, str] = {}
        self._examples: dict[_Digest, Record] = {}  # the first record of each kind
        self._kept_bytes = 0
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
            self._count(event, item)
        elif is_skipped(error.code, self._mapping):
            self._skipped += 1
        else:
            self._refused += 1
            self._first_refusal = self._first_refusal or f"{item.location}: {error.message}"

    def _count(self, event: Event, item: Record) -> None:
        state = event.state if self._masker is None else self._masker.state(event.state)
        digest = (kind_of(state), None if event.image is None else hashlib.blake2b(event.image).digest())
        if digest not in self._counts:
            if len(self._counts) == self._max_distinct:
                self._overflowed = True
                return
            self._excerpts[digest] = _excerpt(state, event.image is not None)
            if self._masker is not None and event.image is None and self._kept_bytes < _MOST_KEPT_BYTES:
                self._examples[digest] = item
                self._kept_bytes += len(item.value)
        self._counts[digest] += 1

    def facts(self, answer: Callable[[Record], str] | None = None) -> list[tuple[str, str]]:
        """Returns the report as names and facts. The facts hold users' text as it is.

        With a mask, each state has its kind, and what `answer` says of its first record.
        """
        facts = [("events", f"{self._events:,}")]
        if self._skipped:
            facts.append(("skipped", f"{self._skipped:,}, as empty"))
        facts.append(("refused", f"{self._refused:,}"))
        if self._refused:
            facts.append(("first refused", self._first_refusal))
        if not self._counts:
            return facts
        facts.append(("distinct states", self._describe_distinct()))
        commonest = self._counts.most_common(SHOWN_STATES if self._masker is None else SHOWN_KINDS)
        width = len(f"{commonest[0][1]:,}")
        answers = {
            digest: answer(self._examples[digest]) for digest, _ in commonest if answer and digest in self._examples
        }
        answer_width = max(map(len, answers.values()), default=0)
        for rank, (digest, count) in enumerate(commonest):
            about = f"{digest[0]}  {answers[digest]:<{answer_width}}  " if digest in answers else ""
            facts.append(("commonest" if rank == 0 else "", f"{count:>{width},}  {about}{self._excerpts[digest]}"))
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
