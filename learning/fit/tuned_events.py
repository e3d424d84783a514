"""Lists the events that a tuned checkpoint was trained on. No later fit may take its figures from those."""

import hashlib
from collections.abc import Iterable
from typing import Literal

import msgspec

from riparian.engine.checkpoint.files import Checkpoint
from riparian.engine.checkpoint.tokenizer import Segment

FILE = "riparian_tuning.json"
TUNED_TOKENS = 128  # Tuning reads this many tokens of an event. They identify it too.


class _TunedEvents(msgspec.Struct):
    schema: Literal[1]
    events: list[str]


def event_digest(event: Segment) -> str:
    return hashlib.sha256(msgspec.json.encode(event.tokens[:TUNED_TOKENS])).hexdigest()[:12]


def read(checkpoint: Checkpoint) -> frozenset[str]:
    """Returns the events' digests. A checkpoint that `fit` didn't write has none."""
    return frozenset(() if checkpoint.read(FILE) is None else checkpoint.json(FILE, _TunedEvents).events)


def encode(digests: Iterable[str]) -> bytes:
    return msgspec.json.encode(_TunedEvents(1, sorted(digests)))
