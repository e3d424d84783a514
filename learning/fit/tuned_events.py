"""Lists the events that a tuned checkpoint was trained on. No later fit may take its figures from those."""

import hashlib
from collections.abc import Iterable
from typing import Literal

import msgspec

from riparian.engine.checkpoint.files import Checkpoint
from riparian.learning.labels.examples import Example

FILE = "riparian_tuning.json"
TUNED_TOKENS = 128  # Tuning reads this many tokens of an event.


class _TunedEvents(msgspec.Struct):
    schema: Literal[1]
    events: list[str]


def opening_digest(example: Example) -> str:
    """Events that begin alike are one event to the tuning."""
    return hashlib.sha256(msgspec.json.encode(example.events[-1].tokens[:TUNED_TOKENS])).hexdigest()[:12]


def digests_of(example: Example) -> set[str]:
    """Any of these identifies an event. Those of its record hold after an edit of the prefix, the mask or the state."""
    return {opening_digest(example), *(f"{digest:016x}"[:12] for digest in example.event_digests or ())}


def read(checkpoint: Checkpoint) -> frozenset[str]:
    """Returns the events' digests. A checkpoint that `fit` didn't write has none."""
    return frozenset(() if checkpoint.read(FILE) is None else checkpoint.json(FILE, _TunedEvents).events)


def encode(digests: Iterable[str]) -> bytes:
    return msgspec.json.encode(_TunedEvents(1, sorted(digests)))
